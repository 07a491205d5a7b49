"""Chooses components and outliers, and reports the fit with its intervals."""
