"""The combinations of some columns that a rule asks to learn from the real rows."""

import json
from functools import partial

import polars as pl

from synthgate.errors import InputError
from synthgate.privacy.curator import Curator, count_keys, merge_key_counts
from synthgate.rules.ruleset import combination_rule
from synthgate.rules.tuples import AllowedTuples, as_texts, from_texts


def learn_combinations(
    curator: Curator, columns: tuple[str, ...], *, rho: float, delta: float
) -> AllowedTuples:
    """The combinations of some columns that are common enough to publish."""
    rule, types = combination_rule(columns), curator.table.types
    sealed = curator.tabulate(partial(_count_combinations, columns), merge_key_counts)
    found = curator.frequent(sealed, lambda counts: counts, rho=rho, delta=delta, purpose=rule)
    if not found.counts:
        raise InputError(
            f"No combination of {', '.join(columns)} is common enough to publish; "
            "list them under `values` in the rule."
        )
    common = [json.loads(key) for key in sorted(map(str, found.counts))]
    table = {name: from_texts([row[name] for row in common], types[name]) for name in columns}
    return AllowedTuples(rule, pl.DataFrame(table), is_learnt=True)


def _count_combinations(columns: tuple[str, ...], frame: pl.DataFrame) -> pl.DataFrame:
    texts = pl.DataFrame({name: as_texts(frame[name]) for name in columns})
    return count_keys(texts.to_struct().struct.json_encode(), frame)
