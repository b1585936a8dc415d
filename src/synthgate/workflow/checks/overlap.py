"""Refusing a holdout that the generator has seen. The checks are exact, and for the steward."""

import math
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.parsing import parse_source
from synthgate.data.source import Source
from synthgate.discovery.types.exact import parse_like
from synthgate.errors import InputError
from synthgate.privacy.coins import Coins
from synthgate.privacy.units import unit_numbers
from synthgate.spec.privacy import PrivacySpec
from synthgate.workflow.checks.proposed import ProposedRun

# Round numbers, not tuned.
_TOLERATED_OVERLAP, _SIGMAS = 0.02, 5


def require_unseen(run: ProposedRun, holdout: Source) -> None:
    """Without DP, the disclosure tests notice repeated rows."""
    if (column := run.spec.privacy.unit_column) is not None:
        units = partial(_units, column, Coins.secret(), run.spec.privacy)
        real, held = (_to_array(table.map(units)) for table in (run.real, holdout))
        # Rows with no identifier count as one unit, which both tables may have.
        if (shared := len(np.intersect1d(real, held))) > 1:
            raise InputError(
                f"{shared:,} values of {column!r} are in both REAL and --holdout: "
                "split the two tables by that column."
            )
    if run.is_private and _repeats_rows(
        parse_source(run.real, run.types), parse_like(holdout, run.types, run.spec)
    ):
        raise InputError(
            "--holdout repeats rows of REAL: it must hold rows that were never fitted."
        )


def _repeats_rows(real: Source, holdout: Source) -> bool:
    """Whether held-out rows equal a real row more often than real rows equal another."""
    known, counts = np.unique(_to_array(real.map(_row_hashes)), return_counts=True)
    held = _to_array(holdout.map(_row_hashes))
    by_chance = counts[counts > 1].sum() / counts.sum()
    u = math.sqrt(0.25 / len(held) + 0.5 / counts.sum())
    return bool(np.isin(held, known).mean() - by_chance > _TOLERATED_OVERLAP + _SIGMAS * u)


def _units(
    column: str, coins: Coins, privacy: PrivacySpec, frame: pl.DataFrame, _partition: int
) -> pl.DataFrame:
    return unit_numbers(frame[column], coins, privacy).drop_nulls().to_frame()


def _row_hashes(frame: pl.DataFrame, _partition: int) -> pl.DataFrame:
    return frame.hash_rows().to_frame()


def _to_array(one_column: Source) -> NDArray[np.uint64]:
    return one_column.collect().to_series().to_numpy()
