"""Synthetic data with error bars that hold, privacy accounting and signed releases."""

import lazy_loader

__version__ = "0.1.0"

# The names are in __init__.pyi. Each is imported on first use, so that the command line starts
# without NumPy or Polars.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
