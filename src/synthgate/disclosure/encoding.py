"""Merged into `disclosure.rows`."""

from synthgate.disclosure.rows import Encoding as Encoding
