"""Estimating breathing motion from the gates."""
