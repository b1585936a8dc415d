"""Refusing a run that would not protect each person as it claims. The checks are exact."""

import math
import shlex
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.parsing import parse_source
from synthgate.data.source import Source
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.discovery.roles.person_keys import person_key
from synthgate.discovery.types.exact import parse_like
from synthgate.errors import InputError
from synthgate.privacy.units import Coins, unit_labels, unit_numbers
from synthgate.spec.sections import PrivacySpec
from synthgate.workflow.checks.proposed import ProposedRun

_CATCH_ALL = r"^(?:0|-\d+|9{3,}|\D+)$"
# Round numbers, not tuned.
_TOLERATED_OVERLAP, _SIGMAS = 0.02, 5


def require_no_person_key(table: Source, sample: pl.DataFrame, rows: int) -> None:
    """With no unit named, each row is taken for a person. `sample` stands for `rows` rows."""
    found = person_key(sample, sample.height / max(rows, 1))
    if found is None and sample.height < rows:
        # A sample misses the few people who have two rows.
        named = (name for name in table.names if hint_of(name).of == "person")
        found = next(filter(None, (person_key(table.select([n]).collect()) for n in named)), None)
    if found:
        name, sign = found
        raise InputError(
            f"The column {name!r} looks like it identifies a person or account: {sign}. Pass "
            f"--unit {shlex.quote(name)} to protect each with all their rows, with --order COLUMN "
            "if those are a sequence; or --unit row if no one has more than one."
        )


def require_distinct_units(table: Source, column: str, privacy: PrivacySpec) -> None:
    """Two people taken for one would displace each other's rows, and one taken for two has more."""
    spellings = table.summarise(partial(_spellings, column), _merge_spellings)
    if spellings["loose"].has_nulls() and not privacy.drop_rows_without_unit:
        raise InputError(
            f"Some rows have no {column!r}, so they could be anyone's: give each person a value, "
            "or set drop_rows_without_unit = true under [privacy] in the spec."
        )
    if privacy.unit_spelling is None and (label := _catch_all_label(spellings)):
        raise InputError(
            f"Very many rows have {label!r:.40} as their {column!r}, which may stand for many "
            "people: give each a value, or blank these and set drop_rows_without_unit = true under "
            '[privacy] in the spec. If they are one person\'s, set unit_spelling = "exact".'
        )
    shared = spellings["loose"].filter(spellings["loose"].is_duplicated())
    if len(shared) and privacy.unit_spelling is None:
        spelt = table.summarise(partial(_spelt_as, column, shared[0]))
        first, second, *_ = dict.fromkeys(spelt)
        raise InputError(
            f"The column {column!r} has both {first!r:.40} and {second!r:.40}: under [privacy] in "
            'the spec, set unit_spelling = "exact" if such values are two people, or "loose" if '
            "they are one."
        )


def _hashes(values: pl.Series, *, exact: bool) -> pl.Series:
    labels = unit_labels(values, exact=exact)
    return labels.hash().set(labels.is_null(), None)


def _spellings(column: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Each label's two hashes and its rows, with its text if it could stand for many people."""
    values, rows = frame[column].alias("unit").value_counts()
    labels = unit_labels(values, exact=False)
    suspect = labels.set(~labels.str.contains(_CATCH_ALL).fill_null(False) | (rows == 1), None)
    hashes = {"loose": _hashes(values, exact=False), "exact": _hashes(values, exact=True)}
    return _merge_spellings(pl.DataFrame(hashes | {"rows": rows, "suspect": suspect}))


def _merge_spellings(*spellings: pl.DataFrame) -> pl.DataFrame:
    labels = pl.concat(spellings).group_by("loose", "exact", maintain_order=True)
    return labels.agg(pl.col("rows").sum(), pl.col("suspect").max())


def _catch_all_label(spellings: pl.DataFrame) -> str | None:
    """A label such as `0` or `unknown` with far more rows than any other has."""
    top = spellings.drop_nulls("loose").top_k(2, by="rows").sort("rows", descending=True)
    is_far = top.height == 2 and top["rows"][0] > 10 * max(top["rows"][1], 5)
    return top["suspect"][0] if is_far else None


def _spelt_as(column: str, loose: int, frame: pl.DataFrame) -> list[str]:
    values = frame[column]
    labels = unit_labels(values.filter(_hashes(values, exact=False) == loose), exact=True)
    return labels.unique(maintain_order=True).to_list()


def require_unseen(run: ProposedRun, holdout: Source) -> None:
    """Refuse a holdout of fitted people. Without DP, the disclosure tests notice repeated rows."""
    if (column := run.spec.privacy.unit_column) is not None:
        coins, privacy = Coins.secret(), run.spec.privacy
        real, held = (
            _numbers(table, lambda frame: unit_numbers(frame[column], coins, privacy))
            for table in (run.real, holdout)
        )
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
    known, counts = np.unique(_numbers(real, pl.DataFrame.hash_rows), return_counts=True)
    held = _numbers(holdout, pl.DataFrame.hash_rows)
    by_chance = counts[counts > 1].sum() / counts.sum()
    u = math.sqrt(0.25 / len(held) + 0.5 / counts.sum())
    return bool(np.isin(held, known).mean() - by_chance > _TOLERATED_OVERLAP + _SIGMAS * u)


def _numbers(table: Source, number: Callable[[pl.DataFrame], pl.Series]) -> NDArray[np.uint64]:
    """The number of each row that has one."""
    return np.concatenate(table.summarise(lambda frame: [number(frame).drop_nulls().to_numpy()]))
