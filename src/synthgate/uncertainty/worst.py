"""Merged into `uncertainty.combining`."""

from synthgate.uncertainty.combining import worst_of as worst_of
