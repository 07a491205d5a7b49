"""Solves a system of equations for many cells at once. `solve.solve` is the way in."""
