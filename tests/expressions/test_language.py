import operator
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from synthgate.column_names import safe_name, with_safe_names
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.expressions.branches import covering, is_possible, matching, obeying
from synthgate.expressions.evaluation import is_false, is_true, judge, values_of
from synthgate.expressions.regions import Region, contains
from synthgate.expressions.typecheck import parse_condition
from synthgate.limits import MAX_EXPRESSION_CHARS, MAX_NESTING

TABLE = pl.DataFrame(
    {
        "age": [17, 40, None],
        "hours-per-week": [10, 40, 60],
        "hours": [1, 2, 3],
        "net mass (kg)": pl.Series([2.1, 0.5, float("nan")], dtype=pl.Float32),
        "*": [1, 2, 3],
        "^a$": ["x", "it's", None],
        "big": [2**53, 2**53 + 1, -(2**63)],
        "price": pl.Series([Decimal("1.10"), Decimal("0.33"), None], dtype=pl.Decimal(38, 2)),
        "paid": [True, False, None],
        "born": [date(1492, 8, 3), date(2020, 2, 29), date(9999, 12, 31)],
        "seen": [date(1492, 8, 13), date(2020, 4, 1), None],
        "at": pl.Series([datetime(2031, 3, 9, hour, tzinfo=UTC) for hour in (8, 9, 10)])
        .dt.convert_time_zone("Europe/Paris")
        .dt.cast_time_unit("ns"),
        "opens": [time(8), time(9, 30), time(23)],
        "wait": [timedelta(minutes=5), timedelta(hours=2), None],
    }
)
TABLE = with_safe_names(TABLE)
TYPES = {name: type_of(dtype) for name, dtype in TABLE.schema.items()}
T, F, U = True, False, None


@pytest.mark.parametrize(
    ("text", "truths"),
    [
        ("age >= 18", [F, T, U]),
        ("age == 40 OR hours-per-week > 50", [F, T, T]),
        ("age <> 40 and hours-per-week < 50", [T, F, F]),
        ("hours-per-week-hours = 38", [F, T, F]),
        ("not age between 18 and 65", [T, F, U]),
        ("10 < hours-per-week <= 40", [F, T, F]),
        ("age not in (17, 18.5)", [F, T, U]),
        ("age is not null", [T, T, F]),
        ("if age < 18 then hours > 2", [F, T, T]),
        ("if paid then hours = 1 else hours = 3", [T, F, U]),
        ("paid = (age < 18)", [T, T, U]),
        ("paid = 'TRUE'", [T, F, U]),
        ("paid + hours = 2", [T, T, U]),
        ("`net mass (kg)` = 2.1", [T, F, U]),
        ('"net mass (kg)" is null', [F, F, T]),
        ("`*` * 2 = 4", [F, T, F]),
        ("`^a$` in ['it''s', \"y\"]", [F, T, U]),
        ("starts_with(`^a$`, 'it') and length(`^a$`) = 4", [F, T, U]),
        ("big = 9007199254740993", [F, T, F]),
        ("big - 1 < big", [T, T, T]),
        ("price = 1.1", [T, F, U]),
        ("price = 1 / 3", [F, T, U]),
        ("age / (hours - 1) > 0", [U, T, U]),
        ("age % (hours - 1) = 0", [U, T, U]),
        ("-hours ^ 2 = -4", [F, T, F]),
        ("round(hours / 4, 1) = 0.3 or max(age, 30) = 40", [T, T, U]),
        ("abs(hours - 3) = floor(sqrt(hours))", [F, T, F]),
        ("born < 1500-01-01 or born = '9999-12-31'", [T, F, T]),
        ("born >= 20200229", [F, T, T]),
        ("seen - born <= 30", [T, F, U]),
        ("seen = born + 10 * hours", [T, F, U]),
        ("seen > born + 2 weeks", [F, T, U]),
        ("year(born) = 2020 and weekday(born) = 6", [F, T, F]),
        ("at = 2031-03-09 10:00", [F, T, F]),
        ("at = 2031-03-09T04:00-05:00", [F, T, F]),
        ("hour(at) = 9", [T, F, F]),
        ("at + wait < 2031-03-09T10:30Z", [T, F, U]),
        ("opens between 09:00 and '17:00'", [F, T, F]),
        ("wait / 1 minute = 120", [F, T, U]),
        ("true", [T, T, T]),
    ],
)
def test_meaning(text, truths):
    node = parse_condition(text, TYPES)
    assert values_of(node, TABLE, TYPES).to_list() == truths
    assert is_true(node, TABLE, TYPES).tolist() == [truth is T for truth in truths]
    assert is_false(node, TABLE, TYPES).tolist() == [truth is F for truth in truths]
    covered = np.any([contains(box, TABLE) for box in covering(matching(node, TYPES))], axis=0)
    assert covered[[truth is T for truth in truths]].all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee > 3", "no column 'agee'. Did you mean 'age'"),
        ("`^a$` = Male", "Text needs quotes, as in 'Male'"),
        ("age >", "expected a column or a value but found the end"),
        ("", "expected a column or a value"),
        ("age = null", "is null"),
        ("age > 'old'", "'age' .* cannot be compared with 'old'"),
        ("`^a$` = 3", "cannot be compared with 3"),
        ("born > '2020-02-30'", "cannot be compared"),
        ("age", "not a condition"),
        ("born + seen > born", "not added"),
        ("at + 3 > at", "write a duration"),
        ("age in (hours)", "only values"),
        ("'open", "never closed"),
        ("__import__('os') = 1", "no function __import__"),
        ("age > 1; drop", "';' at character 8"),
        ("age > 1e999", "too large"),
        ("(" * (MAX_NESTING + 1) + "paid" + ")" * (MAX_NESTING + 1), "nests deeper"),
        ("not " * 4000 + "paid", "nests deeper"),
        ("age" + " * 2" * 4000 + " > 0", "nests deeper"),
        ("(0 < " * 24 + "age" + " < 1)" * 24, "nests deeper"),
        ("paid" + " " * MAX_EXPRESSION_CHARS, "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_expressions_are_refused_with_the_reason(text, message):
    with pytest.raises(InputError, match=message):
        parse_condition(text, TYPES)


@pytest.mark.parametrize(
    "text",
    [
        " or ".join(f"age = {n}" for n in range(1400)),
        " + ".join(["hours"] * 2000) + " = 2000",
        f"age in ({', '.join(map(str, range(3000)))})",
        f"age not in ({', '.join(map(str, range(18, 3000)))})",
        " and ".join(f"(age < {n + 20} or hours > {n + 5})" for n in range(500)),
        "(" * (MAX_NESTING - 1) + "paid" + ")" * (MAX_NESTING - 1),
        "abs(" * (MAX_NESTING - 2) + "hours" + ")" * (MAX_NESTING - 2) + " = 1",
        "max(1, " * (MAX_NESTING - 2) + "hours / 1" + ")" * (MAX_NESTING - 2) + " = 1",
    ],
    ids=lambda text: text[:20],
)
def test_expressions_just_within_the_limits_work(text):
    node = parse_condition(text, TYPES)
    assert is_true(node, TABLE, TYPES)[0]
    assert any(contains(box, TABLE)[0] for box in covering(matching(node, TYPES)))


def test_conditions_become_exact_regions():
    def boxes(text):
        return covering(matching(parse_condition(text, TYPES), TYPES))

    assert boxes("2 * age > 35 and not age >= 65") == [{"age": Region(intervals=((18, 64),))}]
    assert boxes("price > 1.1 and price < 1.125") == [{"price": Region(intervals=((1.11, 1.12),))}]
    assert boxes("age is null or age = 3") == [{"age": Region(True, ((3, 3),))}]
    assert boxes("`^a$` != 'x' or not paid") == [
        {safe_name("^a$"): Region(levels=frozenset("x"), excluding=True)},
        {"paid": Region(levels=frozenset({"false"}))},
    ]
    assert boxes("age > 3 and age < 4") == boxes("age < hours and hours < age") == []


def test_named_numbers_are_judged_and_a_missing_one_is_unknown():
    values = {"tv.upper": 0.08, "rows": 5000, "mmd": float("nan"), "kind": "copula"}
    assert judge("tv.upper <= 0.1 and rows > 1e3 and kind = 'copula'", values) is True
    assert judge("tv.upper * 2 <= 0.1", values) is False
    assert judge("mmd < 1", values) is None


GRID = pl.DataFrame(
    [(a, b, c) for a in (0, 1, 2, None) for b in (0, 1, 2, None) for c in ("x", "y", None)],
    schema={"a": pl.Int8, "b": pl.Float64, "c": pl.String},
    orient="row",
)
GRID_TYPES = {name: type_of(dtype) for name, dtype in GRID.schema.items()}
OPERATORS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}


def random_condition(rng, depth):
    """The text of a condition, and its truth for a row as 0, ½ (unknown) or 1."""
    if depth:
        (p, f), (q, g) = (
            random_condition(rng, depth - 1),
            random_condition(rng, rng.randrange(depth)),
        )
        return rng.choice(
            [
                (f"({p}) and ({q})", lambda row: min(f(row), g(row))),
                (f"({p}) or ({q})", lambda row: max(f(row), g(row))),
                (f"if ({p}) then ({q})", lambda row: max(1 - f(row), g(row))),
                (f"not ({p})", lambda row: 1 - f(row)),
            ]
        )
    (op, compare), k, name = rng.choice(list(OPERATORS.items())), rng.randrange(3), rng.choice("ab")

    def known(names, test):
        return lambda row: 0.5 if any(row[n] is None for n in names) else float(test(row))

    return rng.choice(
        [
            (f"{name} {op} {k}", known(name, lambda row: compare(row[name], k))),
            (f"a - b {op} {k}", known("ab", lambda row: compare(row["a"] - row["b"], k))),
            (f"a * b {op} {k}", known("ab", lambda row: compare(row["a"] * row["b"], k))),
            (f"{name} in (0, {k})", known(name, lambda row: row[name] in (0, k))),
            ("c != 'x'", known("c", lambda row: row["c"] != "x")),
            (f"{name} is null", lambda row: float(row[name] is None)),
        ]
    )


def test_random_conditions_agree_with_three_valued_logic_and_lie_in_their_regions():
    rng, rows = random.Random(0), GRID.to_dicts()
    for _ in range(200):
        text, truth = random_condition(rng, rng.randrange(4))
        node, expected = parse_condition(text, GRID_TYPES), np.array([truth(row) for row in rows])
        assert (is_true(node, GRID, GRID_TYPES) == (expected == 1)).all(), text
        assert (is_false(node, GRID, GRID_TYPES) == (expected == 0)).all(), text
        for formula, wanted in ((matching, expected == 1), (obeying, expected > 0)):
            boxes = covering(formula(node, GRID_TYPES))
            assert np.any([~wanted, *(contains(box, GRID) for box in boxes)], axis=0).all(), text
            assert is_possible([formula(node, GRID_TYPES)]) == bool(boxes)


VALUES = [
    *(f"`{name}`" for name in TYPES),
    *("0", "1", "-2.5", "1e308", "18446744073709551615", "3 days", "'x'", "2020-01-01", "10:00"),
    *("true", "0001-01-01T00:00+23:59", "1e12 weeks", "''"),
]
SHAPES = [
    *(f"({{}} {op} {{}})" for op in ("+", "-", "*", "/", "%", "^", "=", "<", "!=", "and", "or")),
    *(f"{name}({{}})" for name in ("abs", "round", "log", "exp", "floor", "length", "hour", "-")),
    *(f"{name}({{}}, {{}})" for name in ("min", "max", "round", "starts_with")),
    *("({} in ({}, {}))", "({} is null)", "(not {})", "(if {} then {})"),
]


def random_text(rng, depth):
    if not depth:
        return rng.choice(VALUES)
    shape = rng.choice(SHAPES)
    return shape.format(*(random_text(rng, rng.randrange(depth)) for _ in range(shape.count("{}"))))


def test_any_text_is_either_refused_or_usable():
    rng, usable = random.Random(0), 0
    for trial in range(6000):
        text = f"{random_text(rng, rng.randrange(3))} {rng.choice('=<')} {random_text(rng, 1)}"
        if trial % 3 == 0:
            place = rng.randrange(len(text))
            text = text[:place] + rng.choice("()'`\",.-e9\0é٣ ") + text[place + rng.randrange(3) :]
        try:
            node = parse_condition(text, TYPES)
        except InputError:
            continue
        usable += 1
        assert is_true(node, TABLE, TYPES).shape == (TABLE.height,), text
        assert all(set(box) <= set(TYPES) for box in covering(matching(node, TYPES))), text
    assert usable > 200


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_a_name_like_a_pattern_is_a_column_in_double_quotes_and_a_named_value(name):
    assert parse_condition(f'"{name}" is null', TYPES) == parse_condition(
        f"`{name}` is null", TYPES
    )
    assert judge(f"`{name}` > 1", {name: 2.0, "a": 0.0}) is True
