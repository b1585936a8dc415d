"""Rows that belong to a parent: each is drawn given its ancestors and the rows before it."""
