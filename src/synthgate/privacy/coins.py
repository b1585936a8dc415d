"""Uniform draws that stay the same however often a partition is loaded."""

import hashlib
import secrets
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Words = NDArray[np.uint64]
_UNIT_DRAWS, _ROW_DRAWS = 0, 1


@dataclass(frozen=True)
class Coins:
    """An independent uniform draw for every number, from AES under one key.

    A partition that is loaded again, on another pass or by a retried task, gets the same draws,
    so no row can land on both sides of a split.
    """

    key: bytes = field(repr=False)

    @classmethod
    def secret(cls) -> "Coins":
        return cls(secrets.token_bytes(32))

    @classmethod
    def seeded(cls, seed: int) -> "Coins":
        """Repeatable coins, for runs without differential privacy alone."""
        return cls(hashlib.sha256(f"split {seed}".encode()).digest())

    def draws(self, numbers: Words, stream: int) -> Words:
        blocks = np.column_stack([numbers, np.full_like(numbers, stream)])
        cipher = Cipher(algorithms.AES(self.key), modes.ECB()).encryptor()
        return np.frombuffer(cipher.update(blocks.tobytes()), dtype=np.uint64)[::2]

    def row_draws(self, rows: int, partition: int) -> Words:
        return self.draws(np.arange(rows, dtype=np.uint64), _ROW_DRAWS + partition)

    def unit_draws(self, labels: pl.Series) -> Words:
        return self.draws(labels.hash(int.from_bytes(self.key[:8])).to_numpy(), _UNIT_DRAWS)
