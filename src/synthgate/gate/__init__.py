"""Contracts, the verdict, the manifest and its signature."""
