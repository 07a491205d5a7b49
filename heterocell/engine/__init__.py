"""The science, as plain functions on arrays and tables."""
