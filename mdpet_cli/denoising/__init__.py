"""Removing noise while keeping uptake."""
