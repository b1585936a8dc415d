import math

import polars as pl

from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.source import Source
from synthgate.data.types import ColumnType
from synthgate.privacy.curator import Account, Curator
from synthgate.rules.ruleset import learn_combinations

TEXT = ColumnType("text")


def curator_over(frame, rho, parts=3):
    pieces = tuple(frame[start::parts].clone for start in range(parts))
    return Curator(
        Dataset.of(Source(dict.fromkeys(frame.columns, TEXT), pieces)), Account("training", rho)
    )


def test_without_dp_a_combination_needs_ten_people_however_many_rows_it_has():
    units = [*range(10), *range(9), *[0] * 50]
    frame = pl.DataFrame({"a": ["ten"] * 10 + ["nine"] * 9 + ["one"] * 50, UNIT: units})
    curator = curator_over(frame, math.inf)
    allowed = learn_combinations(curator, ("a",), rho=math.inf, delta=0)
    assert allowed.table["a"].to_list() == ["ten"]
