"""Populations of cells that share a reaction network and differ in its values."""
