"""Rows as integer cells and back, on definitions that a discovery step found."""
