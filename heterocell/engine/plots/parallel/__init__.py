"""Parallel coordinates, as figures and for the explorer."""
