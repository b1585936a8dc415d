"""The default generator without differential privacy: a small autoregressive network.

Thresholds and sizes that state no derivation were set by hand. The tuning tables were Adult,
diamonds and flights (docs/benchmarks.md); which of them decided each constant is not recorded.
"""
