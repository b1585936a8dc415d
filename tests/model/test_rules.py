from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from synthgate.data.schema import Table
from synthgate.data.types import ColumnType, type_of
from synthgate.errors import InputError
from synthgate.expressions.typecheck import parse_condition
from synthgate.model.checks import check_spec
from synthgate.model.model import load_model
from synthgate.rules.contradictions import require_consistent
from synthgate.rules.ruleset import Rules, count_violations, domain_checks
from synthgate.spec import load_spec
from tests.generators.fitted import curator_of, fit

STATES = {"Austin": "TX", "Dallas": "TX", "Reno": "NV", "Ely": "NV", "Boise": "ID"}


@pytest.fixture(scope="module")
def orders():
    rng, rows = np.random.default_rng(0), 3000
    paid, age = rng.random(rows) < 0.6, rng.integers(10, 80, rows)
    return pl.DataFrame(
        {
            "order_id": np.arange(rows),
            "city": rng.choice(list(STATES), rows),
            "price": rng.integers(100, 2000, rows) / 100,
            "qty": rng.integers(1, 6, rows),
            "tip": rng.integers(0, 300, rows) / 100,
            "status": np.where(paid, "paid", "open"),
            "fee": pl.Series(np.where(paid, np.nan, rng.integers(1, 50, rows)), nan_to_null=True),
            "age": age,
            "hours": np.where(age < 18, rng.integers(0, 21, rows), rng.integers(0, 61, rows)),
            "start": np.datetime64("2030-01-01") + rng.integers(0, 1000, rows),
            "nights": rng.integers(1, 15, rows),
        }
    ).with_columns(
        state=pl.col("city").replace(STATES),
        subtotal=(pl.col("price") * pl.col("qty")).round(2),
        total=(pl.col("price") * pl.col("qty") + pl.col("tip")).round(2),
        end=pl.col("start") + pl.duration(days="nights"),
    )


RULES = {
    "checks": [
        "total = subtotal + tip",
        "subtotal = price * qty",
        "nights = end - start",
        "if status = 'paid' then fee is null else fee is not null",
        "if age < 18 then hours <= 20",
        "15 <= age <= 75",
        "tip < subtotal",
    ],
    "unique": ["order_id", ["start", "age"]],
    "combinations": [{"columns": ["city", "state"]}],
}


@pytest.fixture(scope="module", params=["copula", "marginal"])
def model(request, orders):
    return fit(orders, request.param, rules=RULES, generator={"penalty": 0})


def test_rules_combine_and_hold_in_every_row_of_every_batch(model, tmp_path):
    model.save(tmp_path / "model")
    rows = pl.concat(load_model(tmp_path / "model").batches(6000, 1, size=700)).to_dicts()
    assert len(rows) == 6000
    for row in rows:
        assert row["subtotal"] == pytest.approx(row["price"] * row["qty"], abs=0.0051)
        assert row["total"] == pytest.approx(row["subtotal"] + row["tip"], abs=0.0051)
        assert row["end"] == row["start"] + timedelta(row["nights"])
        assert (row["fee"] is None) == (row["status"] == "paid")
        assert row["age"] >= 18 or row["hours"] <= 20
        assert 15 <= row["age"] <= 75
        assert row["tip"] < row["subtotal"]
        assert STATES[row["city"]] == row["state"]
    assert len({row["order_id"] for row in rows}) == 6000
    assert len({(row["start"], row["age"]) for row in rows}) == 6000


def test_repairs_keep_the_shares_that_rejection_or_the_wrong_derivation_would_lose(model):
    rows = model.sample(5000, seed=0)
    assert (rows["status"] == "paid").mean() == pytest.approx(0.6, abs=0.05)
    assert (rows["age"] < 18).mean() == pytest.approx(3 / 61, abs=0.025)
    assert rows["nights"].is_between(1, 14).mean() > 0.97


def test_rules_hold_under_a_condition_on_a_derived_column(model):
    rows = model.sample(50, seed=0, where="total > 95 and state = 'TX'")
    assert rows.height == 50
    assert rows["total"].min() > 95
    assert set(rows["city"]) <= {"Austin", "Dallas"}
    assert not any(model.rules.violations(rows).values())


def test_repairs_and_rejections_are_counted_at_their_true_rates():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({name: rng.integers(0, 4, 8000) for name in "abc"})
    checks = ["a > 0", "if b = 0 then c = 0"]
    drawn = fit(table, rules={"checks": checks}, generator={"penalty": 0}).draw(6000, rng)
    assert drawn.rejections == {checks[0]: drawn.rejected}
    assert drawn.repairs == {checks[1]: drawn.repaired}
    assert drawn.rejected / drawn.attempts == pytest.approx(1 / 4, abs=0.03)
    assert drawn.repaired / 6000 == pytest.approx(1 / 4 * 3 / 4, abs=0.03)


def test_a_derived_value_keeps_to_its_declared_bounds():
    a = np.random.default_rng(0).integers(0, 11, 1000)
    table = pl.DataFrame({"a": a, "b": (10 - a) // 2, "c": a[::-1]}).with_columns(
        total=(pl.col("a") + pl.col("c")).clip(0, 12)
    )
    model = fit(table, rules={"checks": ["total = a + c"]}, columns={"total": {"bounds": [0, 12]}})
    assert model.sample(2000, seed=0)["total"].max() == 12


def test_timestamps_are_derived_to_the_nanosecond():
    rng = np.random.default_rng(0)
    start = pl.Series(rng.integers(1.9e18, 2e18, 500)).cast(pl.Datetime("ns", "UTC"))
    wait = pl.Series(rng.integers(0, 1e12, 500)).cast(pl.Duration("ns"))
    table = pl.DataFrame({"start": start, "wait": wait, "end": start + wait})
    rows = fit(table, rules={"checks": ["end = start + wait"]}).sample(seed=0)
    assert (rows["start"] + rows["wait"]).equals(rows["end"], check_names=False)


def test_foreign_keys_come_from_the_parent_and_travel_in_the_model(tmp_path):
    parent = pl.DataFrame({"code": ["a", "b", "c"], "id": [7, 8, 9]})
    parent.write_parquet(tmp_path / "parent.parquet")
    table = pl.DataFrame({"product_id": ["a"] * 800 + ["b"] * 200, "customer_id": range(1000)})
    keys = [
        {"columns": "product_id", "table": "parent.parquet", "references": "code"},
        {"columns": "customer_id", "table": "parent.parquet", "references": "id"},
    ]
    fit(table, rules={"foreign_keys": keys}, path=tmp_path / "spec.toml").save(tmp_path / "model")
    (tmp_path / "parent.parquet").unlink()
    rows = load_model(tmp_path / "model").sample(3000, seed=0)
    assert set(rows["product_id"]) <= {"a", "b", "c"}
    assert (rows["product_id"] == "a").mean() == pytest.approx(0.8, abs=0.04)
    assert set(rows["customer_id"]) == {7, 8, 9}


def test_declared_combinations_hold_for_any_type():
    rng = np.random.default_rng(0)
    values = [[date(2030, 1, 1), True, 1.5], [date(2030, 1, 2), False, 2.5]]
    table = pl.DataFrame([values[n] for n in rng.integers(2, size=500)], list("abc"), orient="row")
    model = fit(table, rules={"combinations": [{"columns": list("abc"), "values": values}]})
    assert set(model.sample(seed=0).rows()) == set(map(tuple, values))


@pytest.mark.parametrize("kind", ["copula", "marginal"])
def test_a_combination_that_one_person_has_is_not_learnt(kind):
    table = pl.DataFrame({"a": ["x", "y"] * 500 + ["x"], "b": ["u", None] * 500 + [None]})
    model = fit(table, kind, rules={"combinations": [{"columns": ["a", "b"]}]})
    assert set(model.rules.allowed[0].table.rows()) == {("x", "u"), ("y", None)}
    assert set(model.sample(seed=0).rows()) == {("x", "u"), ("y", None)}


def test_a_private_fit_accounts_for_its_combinations():
    table = pl.DataFrame({"a": ["x", "y"] * 500, "b": ["u", "v"] * 500, "user": range(1000)})
    curator = curator_of(table, rho=50.0)
    fit(table, "marginal", curator=curator, rules={"combinations": [{"columns": ["a", "b"]}]})
    costs = {event.purpose: event.rho for event in curator.account.events}
    assert costs["combinations of (a, b)"] == pytest.approx(0.15 * 50, rel=0.03)


def test_a_key_that_runs_out_and_a_rule_that_the_rows_never_meet_are_named():
    table = pl.DataFrame({"a": [1, 2, 3] * 100, "b": ["x", "y"] * 150})
    keyed = fit(table, rules={"unique": [["a", "b"]]})
    assert keyed.sample(6, seed=0).n_unique() == 6
    with pytest.raises(InputError, match=r"`unique \(a, b\)` has run out"):
        keyed.sample(7, seed=0)
    with pytest.raises(InputError, match="`a > 50` is impossible or too rare"):
        fit(table, rules={"checks": ["b != 'z'", "a > 50"]}).sample(1, seed=0)


def test_violations_are_counted_in_any_table():
    real = pl.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    other = pl.DataFrame({"a": [1, 1, 2, 9, None, None], "b": ["x", "y", "y", "x", "x", "x"]})
    rules = {"checks": ["a < 5"], "unique": ["a"], "combinations": [{"columns": ["a", "b"]}]}
    types = {name: type_of(dtype) for name, dtype in real.schema.items()}
    assert count_violations(other, load_spec({"rules": rules}), types, real) == {
        "a < 5": 1,
        "combinations of (a, b)": 4,
        "unique (a)": 1,
    }


SCHEMA = {"a": pl.Int64(), "b": pl.Float64(), "c": pl.Float64(), "s": pl.String(), "d": pl.Date()}
TYPES = {name: type_of(dtype) for name, dtype in SCHEMA.items()}


def check(spec):
    return check_spec(Table.declared(TYPES, spec), spec, private=True)


@pytest.mark.parametrize(
    "checks",
    [
        ["a > 50", "a < 20"],
        ["a > 5 and a < 2"],
        ["a < b", "b < c", "c <= a"],
        ["a + b <= 10", "a >= 6", "b >= 6"],
        ["c = a + b", "c = a + b + 5"],
        ["s in ('x', 'y')", "s = 'z'"],
        ["a is null", "a is not null"],
        ["d > 2031-01-01", "d < 2030-01-01"],
        ["if s = 'x' then b = 0", "if s = 'x' then b > 0"],
        ["a < 0 or b < 0", "a > 1", "b > 1"],
    ],
    ids=str,
)
def test_contradictions_are_refused_by_name_before_any_row_is_read(checks):
    spec = load_spec({"rules": {"checks": ["c != 77", *checks]}})
    with pytest.raises(InputError, match="No row") as refusal:
        check(spec)
    assert all(f"`{text}`" in str(refusal.value) for text in checks)
    assert "77" not in str(refusal.value)


@pytest.mark.parametrize(
    "checks",
    [
        ["a <= b", "b <= a"],
        ["a >= 18", "if a < 18 then b = 0"],
        ["b > 0", "if s = 'x' then b is null"],
        ["if s = 'x' then b = 0", "if s != 'x' then b > 0"],
        ["a = b / 3", "b = 1", "a = 0"],
    ],
    ids=str,
)
def test_rules_that_can_hold_together_are_accepted(checks):
    assert check(load_spec({"rules": {"checks": checks}})) is None


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"rules": {"checks": ["a >"]}}, "Cannot use `a >`"),
        ({"rules": {"checks": ["s > 3"]}}, "cannot be compared"),
        ({"rules": {"unique": ["z"]}}, "names no column: 'z'"),
        ({"rules": {"checks": ["a > 200"]}, "columns": {"a": {"bounds": [0, 120]}}}, "0 and 120"),
        (
            {"rules": {"checks": ["b < c"]}, "columns": {"b": {"unit": "m"}, "c": {"unit": "s"}}},
            "the rule `b < c`",
        ),
        ({"rules": {"foreign_keys": [{"columns": "a", "table": "absent.csv"}]}}, "absent.csv"),
        ({"rules": {"combinations": [{"columns": ["a"], "values": [["x"]]}]}}, "of 'a'"),
        ({"generator": {"kind": "copula"}}, "cannot be differentially private"),
        ({"generator": {"target": "z"}}, "target names no column"),
        ({"columns": {"s": {"placeholder": "emial"}}}, "Did you mean 'email'"),
        ({"columns": {"a": {"placeholder": "name"}}}, "cannot hold a placeholder"),
        ({"columns": {"d": {"prefix": 2}}}, "cannot be cut"),
        ({"reweight": {"quantiles": ["s"]}}, "no quantiles"),
        ({"reweight": {"columns": [["a", "s"]]}}, "single columns in a private run"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        check(load_spec(spec))


def test_events_stay_in_order_under_rules_and_across_batches():
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(0, 30 * 86_400, 3000))
    at = [datetime(2030, 1, 1) + timedelta(seconds=int(second)) for second in seconds]
    table = pl.DataFrame({"at": at, "size": rng.integers(0, 10, 3000)})
    model = fit(table, time={"column": "at"}, rules={"checks": ["size > 2"]})
    for where in (None, "size > 7"):
        rows = pl.concat(model.batches(5000, 0, where=where, size=900))
        assert rows.height == 5000
        assert rows["at"].is_sorted()
        assert rows["size"].min() == (8 if where else 3)
    span = model.draw(1000, rng).frame["at"]
    assert (span.max() - span.min()) / timedelta(30) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        ({"bounds": [0, 60]}, [timedelta(seconds=s) for s in (0, 60, 61, -1)]),
        ({"levels": [f"code {n}" for n in range(4_000)]}, ["code 0", "code 3999", "code 2x", "z"]),
        ({"levels": list(range(0, 20_000, 2))}, [0, 10_000, 9_999, -2]),
    ],
    ids=["duration", "many texts", "many numbers"],
)
def test_values_outside_a_domain_are_counted_whatever_its_type_or_size(declared, values):
    frame = pl.DataFrame({"x": values})
    types = {"x": type_of(frame["x"].dtype)}
    table = Table.declared(types, load_spec({"columns": {"x": declared}}))
    broken = Rules(types, domain_checks(table, ["x"])).broken(frame)
    assert sum(broken.values()).tolist() == [0, 0, 1, 1]


def test_a_contradiction_is_found_among_hundreds_of_rules():
    types = {"kind": ColumnType("text"), "x": ColumnType("integer"), "y": ColumnType("integer")}
    texts = [f"if kind = 'k{n}' then {'xy'[n % 2]} >= {n}" for n in range(299)]

    def check(*more):
        require_consistent({each: parse_condition(each, types) for each in (*texts, *more)}, types)

    check("x <= y + 1000")
    with pytest.raises(InputError, match=r"`if kind = 'k200' then x >= 200` and `if kind = 'k200'"):
        check("if kind = 'k200' then x < 100")
    with pytest.raises(InputError, match=r"x >= 298` and `x <= y` and `y < 298` together"):
        check("x <= y", "y < 298")
