"""Self-contained HTML pages, and the numbers and pictures in them."""
