"""Proposing how tables hang together. It reads exact rows, so only `init` may use it."""
