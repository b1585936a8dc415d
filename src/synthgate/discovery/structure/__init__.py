"""Exact relations between a row's columns, which bins cannot hold."""
