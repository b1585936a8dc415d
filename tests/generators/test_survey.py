import math

import numpy as np
import polars as pl

from synthgate.generators.survey import learnt_combinations, surveyed
from synthgate.privacy import noise
from synthgate.privacy.curator import UNIT, Account, Curator
from synthgate.tables.source import Source
from synthgate.tables.types import ColumnType

TEXT = ColumnType("text")


def curator_over(frame, rho, parts=3):
    pieces = tuple(frame[start::parts].clone for start in range(parts))
    return Curator(Source(dict.fromkeys(frame.columns, TEXT), pieces), Account("training", rho))


def test_one_row_moves_the_survey_by_no_more_than_its_stated_sensitivity(monkeypatch):
    exact, rng, moves = [], np.random.default_rng(0), []
    monkeypatch.setattr(noise, "add_gaussian", lambda values, _: exact.append(values) or values)
    for _ in range(60):
        pool = [None, "none", *map(str, range(rng.integers(1, 40)))]
        frame = pl.DataFrame({name: rng.choice(pool, 30).tolist() for name in "abc"})
        for table in (frame, frame[1:]):
            curator = curator_over(table, rho=100.0)
            surveyed(curator, list("abc"), codes=["a"], contacts=["b"], rows=200, rho=100.0)
        moves.append(np.linalg.norm(exact[-1] - exact[-2]))
        assert moves[-1] <= curator.account.events[0].sensitivity
    assert max(moves) > 1


def test_without_dp_a_combination_needs_ten_people_however_many_rows_it_has():
    units = [*range(10), *range(9), *[0] * 50]
    frame = pl.DataFrame({"a": ["ten"] * 10 + ["nine"] * 9 + ["one"] * 50, UNIT: units})
    curator = curator_over(frame, math.inf)
    allowed = learnt_combinations(curator, ("a",), {"a": TEXT}, {}, rho=math.inf, delta=0)
    assert allowed.table["a"].to_list() == ["ten"]
