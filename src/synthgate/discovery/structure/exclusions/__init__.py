"""Combinations of cells that no row has, which a generator itself leaves empty."""
