"""The quick baseline: a Gaussian copula."""
