"""Synthetic data with error bars that hold, privacy accounting and signed releases."""

__version__ = "0.1.0"
