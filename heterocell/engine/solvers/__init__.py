"""Solves a system of equations for many cells at once."""
