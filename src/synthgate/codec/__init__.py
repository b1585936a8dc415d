"""Columns as numbered cells, and back: the form in which generators learn and draw."""
