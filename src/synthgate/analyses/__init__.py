"""Declared analyses: fitting them, measuring them with noise, and comparing their answers."""
