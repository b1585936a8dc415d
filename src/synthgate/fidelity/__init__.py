"""Distances between real and synthetic data, each with an interval."""
