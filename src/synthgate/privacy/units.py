"""Privacy units: numbering them, limiting their rows, and the coin that holds some out."""

import hashlib
import secrets
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
import polars as pl
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.shuffle import regrouped
from synthgate.data.source import Source
from synthgate.data.text.cells import is_null_word, tidy_cells
from synthgate.spec.sections import PrivacySpec

Words = NDArray[np.uint64]
_UNIT_DRAWS, _ROW_DRAWS = 0, 1
Stage = Literal["fit", "questions", "scores", "links"]
_PHASES = 1_000_003
_COINS = {"fit": 1_000_033, "questions": 1_000_037, "scores": 1_000_039, "links": 1_000_081}
"""Primes, so that a unit's remainders by them, its side and its partition are independent."""
_DRAW = "\0draw"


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


def by_unit(dataset: Dataset, coins: Coins, max_rows: int | None, privacy: PrivacySpec) -> Dataset:
    """The tables with UNIT, and a random `max_rows` rows of each unit, all in one partition."""
    columns = {name: table.unit for name, table in dataset.schema.tables.items()}
    if not any(columns.values()):
        return dataset
    partitions = max(len(source.partitions) for source in dataset.sources.values())
    sources = {}
    for name, source in dataset.sources.items():
        if (column := columns[name]) is None:
            raise AssertionError(f"the table {name!r} does not say whose its rows are")
        # Cut before the regrouping too, or one person could fill a partition beyond all bounds.
        drawn = source.map(partial(_numbered, column, coins, privacy, max_rows))
        sources[name] = regrouped(drawn, UNIT, partitions).map(partial(_kept, max_rows))
    return replace(dataset, sources=sources)


def split(dataset: Dataset, coins: Coins, share: float, fold: int) -> tuple[Dataset, Dataset]:
    """Training and held-out units. Each one's side depends on its own coin and nothing else.

    With the same coins, no two folds hold out the same unit.
    """

    def side(held_out: bool, source: Source) -> Source:
        return source.map(partial(_side, coins, share, fold, held_out))

    return dataset.map(partial(side, False)), dataset.map(partial(side, True))


def limited(frame: pl.DataFrame, max_rows: int) -> pl.DataFrame:
    """At most `max_rows` evenly spaced rows of each unit, from a start that its number gives."""
    if UNIT not in frame.columns:
        return frame
    place, rows = pl.int_range(pl.len()).over(UNIT), pl.len().over(UNIT)
    start = (pl.col(UNIT) % _PHASES).cast(pl.Int64) * rows // _PHASES
    return frame.filter((place * max_rows + start) % rows < max_rows)


def thinned(frame: pl.DataFrame, rate: float, stage: Stage) -> pl.DataFrame:
    """All the rows of about that share of the units. Each stage has a coin for each unit."""
    return frame if rate >= 1 else frame.filter(pl.col(UNIT) % _COINS[stage] < rate * _COINS[stage])


def unit_labels(values: pl.Series, *, exact: bool) -> pl.Series:
    """What tells units apart. Outer spaces and the `.0` of a float never do."""
    if values.dtype.is_integer():
        return values.cast(pl.String)
    labels = tidy_cells(values.cast(pl.String)).str.replace(r"^(\d+)\.0*$", "${1}")
    labels = labels.set(is_null_word(labels), None)
    return labels if exact else labels.str.to_lowercase().str.replace(r"^0+(\d+)$", "${1}")


def unit_numbers(values: pl.Series, coins: Coins, privacy: PrivacySpec) -> pl.Series:
    """A uniform draw for each unit. Rows with no label share one, or are null if dropped."""
    labels = unit_labels(values, exact=privacy.unit_spelling == "exact")
    units = pl.Series(UNIT, coins.unit_draws(labels.fill_null("")))
    return units.set(labels.is_null(), None) if privacy.drop_rows_without_unit else units


def _numbered(
    column: str,
    coins: Coins,
    privacy: PrivacySpec,
    max_rows: int | None,
    frame: pl.DataFrame,
    partition: int,
) -> pl.DataFrame:
    frame = frame.with_columns(unit_numbers(frame[column], coins, privacy))
    if max_rows is not None:
        frame = frame.with_columns(pl.Series(_DRAW, coins.row_draws(frame.height, partition)))
    return _lowest_draws(frame.drop_nulls(UNIT), max_rows)


def _kept(max_rows: int | None, frame: pl.DataFrame, _partition: int) -> pl.DataFrame:
    return _lowest_draws(frame, max_rows).drop(_DRAW, strict=False)


def _lowest_draws(frame: pl.DataFrame, max_rows: int | None) -> pl.DataFrame:
    if max_rows is None or frame[UNIT].value_counts()["count"].le(max_rows).all():
        return frame
    return frame.filter(pl.col(_DRAW).rank("ordinal").over(UNIT) <= max_rows)


def _side(
    coins: Coins, share: float, fold: int, held_out: bool, frame: pl.DataFrame, partition: int
) -> pl.DataFrame:
    has_units = UNIT in frame.columns
    draws = frame[UNIT].to_numpy() if has_units else coins.row_draws(frame.height, partition)
    return frame.filter(pl.Series((draws // np.uint64(share * 2**64) == fold) == held_out))
