"""Schemas, data sets, column types and counts: the values that every layer shares."""
