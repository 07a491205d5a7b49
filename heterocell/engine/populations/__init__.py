"""Populations of cells that share a model and differ in its values."""
