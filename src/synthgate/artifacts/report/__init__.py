"""Saved results drawn as pages. Nothing here computes a result."""
