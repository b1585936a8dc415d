"""The arrival process of a declared time column, and rows that follow it.

Thresholds and sizes that state no derivation are round numbers, with no recorded tuning.
"""
