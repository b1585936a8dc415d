"""Distributions over rows, and fitting them."""
