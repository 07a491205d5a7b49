"""What is known of each value: bounds, grids, limits and survival curves."""
