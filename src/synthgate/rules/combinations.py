"""The combinations of some columns that a rule asks to learn from the real rows."""

import json
from collections.abc import Mapping
from functools import partial

import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.prefixes import roll_up
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.expressions.frames import by_position
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.curator import Curator
from synthgate.rules.keys import Allowed, as_texts, from_texts
from synthgate.rules.ruleset import combination_rule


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
    rolled = roll_up(prefixes, frame.select(columns))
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
