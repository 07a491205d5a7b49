"""Finds the best optimum of a mixture's likelihood."""
