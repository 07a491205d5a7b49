"""Reads and writes the file formats that tables come in."""
