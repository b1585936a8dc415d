"""Levels and bins from exact rows."""
