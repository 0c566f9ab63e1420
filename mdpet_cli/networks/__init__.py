"""Building blocks and the weights file, shared by every network."""
