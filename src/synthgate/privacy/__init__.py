"""Noise, the curator of private rows, accountants and the ledger."""
