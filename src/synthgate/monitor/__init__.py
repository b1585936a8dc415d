"""Judging a stream against a reference, window by window."""
