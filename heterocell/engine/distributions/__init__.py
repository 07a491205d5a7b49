"""The families of probability distributions, one in each file."""
