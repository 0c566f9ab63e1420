"""Grids, images and motion fields, and what can be done to them without a file or a network."""
