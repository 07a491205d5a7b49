"""Figures of results, and the line density that the explorer shares with them."""
