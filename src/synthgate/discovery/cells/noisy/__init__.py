"""Levels and bins from noisy counts."""
