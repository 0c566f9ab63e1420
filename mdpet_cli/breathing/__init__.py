"""Breathing traces: reading them, finding their cycles, lining them up with a scan, and dealing time out to gates."""
