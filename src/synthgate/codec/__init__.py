"""Columns as numbered cells, and back: the form in which generators learn and draw.

Thresholds and sizes that state no derivation are round numbers, with no recorded tuning.
"""
