"""The little that is measured about the real rows outside the generator."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np
import polars as pl

from synthgate.errors import InputError
from synthgate.generators.codec.parts import unnamed
from synthgate.generators.prefixes import roll_up
from synthgate.generators.rules.frames import by_position, selected
from synthgate.generators.rules.keys import Allowed, as_texts, from_texts
from synthgate.generators.rules.ruleset import combination_rule
from synthgate.generators.rules.sorts import Types
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.curator import UNIT, Curator
from synthgate.tables.identifiers import contact_count, most_categories, most_stray_contacts

# Noise passes 4.5σ once in 300,000 times, so a column without nulls gets none.
_SIGMAS = 4.5


@dataclass(frozen=True)
class Survey:
    null_shares: dict[str, float]
    categories: list[str]
    """The doubtful columns that are to be modelled after all."""


def surveyed(
    curator: Curator,
    columns: list[str],
    *,
    codes: list[str],
    contacts: list[str],
    rows: float,
    rho: float,
) -> Survey:
    """How often the columns that may get placeholders are null, and which are categories.

    Among them, `codes` are if they have few values, and `contacts` if few rows look like one. In
    each column a row is null, or adds at most one to one of those counts, so the sensitivity is
    √columns. Counting values only up to a cap keeps that, and bounds the memory.
    """
    if not columns:
        return Survey({}, [])
    sensitivity = math.sqrt(len(columns))
    margin = _SIGMAS * curator.sigma(sensitivity, rho)
    cap = most_categories(rows) + math.ceil(2 * margin) + 1
    tally = partial(_tally, columns, contacts, codes, cap)
    noisy = curator.measure(
        curator.tabulate(tally, partial(_merged_tallies, cap)),
        lambda tally: np.array([*tally[0], *map(len, tally[1])], dtype=np.int64),
        sensitivity=sensitivity,
        rho=rho,
        purpose="nulls and values of columns that may be identifiers",
    )
    nulls, evidence = np.split(noisy.values, [len(columns)])
    floor = max(margin, FEWEST_UNITS * curator.max_rows)
    shares = np.where(nulls < floor, 0.0, np.clip(nulls / max(rows, 1), 0, 1))
    present = dict(zip(columns, rows * (1 - shares), strict=True))
    limits = [most_stray_contacts(present[name]) for name in contacts]
    limits += [most_categories(present[name]) for name in codes]
    return Survey(
        dict(zip(columns, shares.round(4).tolist(), strict=True)),
        list(compress([*contacts, *codes], evidence <= limits)),
    )


_Tally = tuple[np.ndarray, list[pl.Series]]


def _tally(
    columns: list[str], contacts: list[str], codes: list[str], cap: int, frame: pl.DataFrame
) -> _Tally:
    counts = [frame.get_column(name).null_count() for name in columns]
    counts += [contact_count(frame.get_column(name)) for name in contacts]
    return np.array(counts), [unnamed(frame, n).drop_nulls().unique().head(cap) for n in codes]


def _merged_tallies(cap: int, a: _Tally, b: _Tally) -> _Tally:
    pairs = zip(a[1], b[1], strict=True)
    return a[0] + b[0], [pl.concat(pair).unique().head(cap) for pair in pairs]


def learnt_combinations(
    curator: Curator,
    columns: tuple[str, ...],
    types: Types,
    prefixes: Mapping[str, int],
    *,
    rho: float,
    delta: float,
) -> Allowed:
    """The combinations of some columns that are common enough to publish."""
    rule, keys = combination_rule(columns), partial(_keys, columns, prefixes)
    if curator.is_private:
        sealed = curator.tabulate(partial(_key_counts, keys), _merged_counts)
        found = curator.frequent(sealed, lambda counts: counts, rho=rho, delta=delta, purpose=rule)
        common = sorted(map(str, found.counts))
    else:
        witnesses = curator.open().summarise(partial(_witnesses, keys), _merged_witnesses)
        counts = witnesses["key"].value_counts()
        common = sorted(counts.filter(pl.col("count") >= FEWEST_UNITS)["key"])
    if not common:
        raise InputError(
            f"No combination of {', '.join(columns)} is common enough to publish; "
            "list them under `values` in the rule."
        )
    by_column = zip(*(json.loads(key).values() for key in common), strict=True)
    table = {
        name: from_texts(texts, types[name]) for name, texts in zip(columns, by_column, strict=True)
    }
    return Allowed(rule, pl.DataFrame(table), is_learnt=True)


def _keys(columns: tuple[str, ...], prefixes: Mapping[str, int], frame: pl.DataFrame) -> pl.Series:
    rolled = roll_up(prefixes, selected(frame, columns))
    texts = pl.DataFrame([as_texts(values) for values in by_position(rolled, columns)])
    return texts.to_struct("key").struct.json_encode()


def _key_counts(keys: partial[pl.Series], frame: pl.DataFrame) -> pl.DataFrame:
    return keys(frame).value_counts()


def _merged_counts(a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([a, b]).group_by("key").sum()


def _witnesses(keys: partial[pl.Series], frame: pl.DataFrame) -> pl.DataFrame:
    """For each combination, up to ten of the units that have it. A null unit is a row."""
    unit = frame[UNIT] if UNIT in frame.columns else pl.Series([None] * len(frame), dtype=pl.Int8)
    return _merged_witnesses(pl.DataFrame({"key": keys(frame), "unit": unit}))


def _merged_witnesses(*frames: pl.DataFrame) -> pl.DataFrame:
    is_new = pl.col("unit").is_null() | pl.struct("key", "unit").is_first_distinct()
    return pl.concat(frames).filter(is_new).group_by("key").head(FEWEST_UNITS)
