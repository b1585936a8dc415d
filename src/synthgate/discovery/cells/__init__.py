"""The levels and bins of each column.

Thresholds and sizes that state no derivation were set by hand. The tuning tables were Adult,
diamonds and flights (docs/benchmarks.md); which of them decided each constant is not recorded.
Those of grids, heaping, limits and few values were set on twenty tables of Rdatasets at ε = 3.
"""
