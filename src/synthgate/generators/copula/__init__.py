"""The quick baseline: a Gaussian copula.

Thresholds and sizes that state no derivation are round numbers, with no recorded tuning.
"""
