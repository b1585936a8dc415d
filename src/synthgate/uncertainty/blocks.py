"""Merged into `uncertainty.resampling`."""

from synthgate.uncertainty.resampling import block_length as block_length
