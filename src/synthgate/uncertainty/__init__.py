"""Estimates, and propagating uncertainty into them."""
