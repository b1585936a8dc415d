"""The arrival process of a declared time column, and rows that follow it."""
