"""Tables with one row per cell: reading, selecting and writing them."""
