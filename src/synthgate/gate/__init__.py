"""Measuring a synthetic table, judging each contract, and advice when one is not met."""
