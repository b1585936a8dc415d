"""Merged into `uncertainty.combining`."""

from synthgate.uncertainty.combining import with_component as with_component
