"""Clocks, arrival times, windows and the sequential test behind the monitor."""
