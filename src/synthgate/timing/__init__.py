"""Clocks and arrival times."""
