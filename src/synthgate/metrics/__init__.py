"""Distances between real and synthetic data."""
