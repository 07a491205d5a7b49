"""Mixtures of distributions, fitted to censored values from many conditions at once."""
