"""Tests of what a synthetic table gives away about its training rows."""
