"""A key of JSON Lines becomes a column only if many units have it."""

import json

import numpy as np
import pytest

from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from synthgate.spec.document import load_spec

USUAL = [{"who": n, "b": 2} for n in range(1_500)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def with_key(count, people=None):
    return [{"falconer": 1, "b": 2, "who": f"p{n % (people or count)}"} for n in range(count)]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("count", [1, 9])
def test_a_rare_key_is_no_column_and_moves_none(saved, caplog, strict, count):
    for records in (with_key(count) + USUAL, USUAL + with_key(count)):
        assert open_table(saved(lines(records), "t.jsonl"), strict=strict).names == ["who", "b"]
    assert "left out" in caplog.text
    assert "falconer" not in caplog.text


@pytest.mark.parametrize("strict", [True, False])
def test_a_sparse_key_is_read_wherever_it_first_comes(saved, strict):
    table = open_table(saved(lines(USUAL + with_key(20)), "t.jsonl"), strict=strict).collect()
    assert table.columns == ["who", "b", "falconer"]
    assert table["falconer"].to_list() == [None] * 1_500 + ["1"] * 20


@pytest.mark.parametrize("count", [10, 19])
def test_a_key_between_rare_and_common_is_read_once_it_is_listed(saved, count):
    path = saved(lines(USUAL + with_key(count)), "t.jsonl")
    with pytest.raises(InputError, match=r"'falconer'.*names = "):
        read_table(path)
    assert read_table(path, {"input": {"names": ["falconer"]}})["falconer"].count() == count


def test_keys_are_counted_in_units(saved):
    spec = load_spec({"privacy": {"unit": "who"}})
    assert open_table(saved(lines(with_key(2_000, 9) + USUAL), "t.jsonl"), spec).names == [
        "who",
        "b",
    ]
    assert "falconer" in open_table(saved(lines(with_key(60, 20) + USUAL), "t.jsonl"), spec).names


def test_one_record_cannot_order_the_columns(saved):
    even = [{"a": 1, "b": 2}, {"b": 2, "a": 1}] * 30
    with pytest.raises(InputError, match="no order"):
        open_table(saved(lines(even), "t.jsonl"))


def test_neighbours_that_are_accepted_have_the_same_columns(saved):
    rng, compared = np.random.default_rng(0), 0
    shapes = [dict.fromkeys(keys, 1) for keys in ("ab", "ba", "abc", "cab", "a", "abd", "")]
    for _ in range(6):
        shares, records, before = rng.dirichlet(np.full(len(shapes), 0.4)), [], None
        for shape in rng.choice(shapes, 45, p=shares):
            records.insert(rng.integers(len(records) + 1), shape)
            try:
                names = open_table(saved(lines(records), "t.jsonl")).names
            except InputError:
                names = None
            if names and before:
                assert names == before
                compared += 1
            before = names
    assert compared > 30
