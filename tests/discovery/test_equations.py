"""Tables with planted equations and orders, fitted with no spec, with noise and without."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from benchmarks.structure import independent_columns
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.typecheck import parse_condition

ROWS = 20_000
COPULA = {"generator": {"kind": "copula"}}


@pytest.fixture(params=["private", "exact"])
def fitted(request):
    """Relations are the same for every generator, and the copula is the quickest without noise."""

    def fit(real, **spec):
        if request.param == "private":
            return sg.fit(real, seed=0, spec=spec)
        return sg.fit(real, seed=0, no_dp=True, spec=spec | COPULA)

    return fit


def table(rng, **columns):
    rows = len(next(iter(columns.values())))
    ordinary = {"shop": rng.choice(["a", "b", "c"], rows), "score": rng.normal(50, 9, rows).round()}
    return pl.DataFrame(ordinary | columns)


def dates(rng, first, days, rows=ROWS):
    return np.datetime64(first) + rng.integers(days, size=rows)


def moments(rng, rows=ROWS):
    return (np.datetime64("2030-01-01T00:00:00") + rng.integers(365 * 86_400, size=rows)).astype(
        "M8[us]"
    )


def rules(model):
    return [each.rule for each in model.findings]


def assert_alike(real, synthetic, within=0.15):
    """Quartiles within a share of the real interquartile range."""
    ours, theirs = (
        np.quantile(each.drop_nulls().to_physical(), [0.25, 0.5, 0.75])
        for each in (synthetic, real)
    )
    assert ours == pytest.approx(theirs, abs=within * (theirs[2] - theirs[0]))


def test_stays_and_trips_end_after_they_begin_and_keep_their_lengths(fitted):
    rng = np.random.default_rng(0)
    admitted, left = dates(rng, "2028-01-01", 1095), moments(rng)
    real = table(
        rng,
        admitted=admitted,
        discharged=admitted + rng.poisson(3, ROWS),
        left=left,
        back=left + rng.gamma(3, 240, ROWS).astype("m8[s]"),
    )
    model = fitted(real)
    rows = model.sample(seed=0)
    for start, end in (("admitted", "discharged"), ("left", "back")):
        gaps, real_gaps = ((each[end] - each[start]).dt.total_seconds() for each in (rows, real))
        assert gaps.min() >= 0
        assert gaps.mean() == pytest.approx(real_gaps.mean(), rel=0.05)
        assert gaps.std() == pytest.approx(real_gaps.std(), rel=0.12)
        assert {f"{end} >= {start}", f"{start} <= {end}"} & set(rules(model))


def test_a_product_and_a_sum_of_it_both_hold(fitted):
    rng = np.random.default_rng(1)
    price, qty = rng.lognormal(3, 0.7, ROWS).round(2), rng.integers(1, 9, ROWS)
    freight, net = rng.gamma(3, 2, ROWS).round(2), (price * qty).round(2)
    real = table(
        rng, total=(net + freight).round(2), price=price, qty=qty, net=net, freight=freight
    )
    model = fitted(real)
    rows = model.sample(seed=0)
    assert (rows["net"] - rows["price"] * rows["qty"]).abs().max() < 0.006
    assert (rows["total"] - rows["net"] - rows["freight"]).abs().max() < 0.006
    assert_alike(real["total"], rows["total"])
    assert {"net = price * qty", "total = net + freight"} <= set(rules(model))


CURVES = {
    "bmi": lambda t: (t["weight"] / (t["height"] / 100) ** 2).round(1),
    "lwage": lambda t: t["wage"].log().cast(pl.Float32),
    "agesq": lambda t: t["age"] ** 2,
    "fahrenheit": lambda t: (1.8 * t["celsius"] + 32).round(2),
    "digits": lambda t: (t["sales"] + 1).log10(),
    "born": lambda t: 2031 - t["years"],
}


def test_curves_and_lines_hold(fitted):
    rng = np.random.default_rng(2)
    height = rng.normal(170, 9, ROWS).round()
    real = table(
        rng,
        height=height,
        weight=(rng.lognormal(3.2, 0.15, ROWS) * (height / 100) ** 2).round(1),
        wage=rng.lognormal(3, 0.5, ROWS).round(2),
        age=rng.integers(18, 80, ROWS),
        celsius=rng.normal(8, 7, ROWS).round(1),
        sales=rng.lognormal(5, 2, ROWS).astype(int),
        years=rng.binomial(90, 0.4, ROWS),
    )
    real = real.with_columns(curve(real).alias(name) for name, curve in CURVES.items())
    rows = fitted(real).sample(seed=0)
    for name, curve in CURVES.items():
        assert (rows[name] - curve(rows)).abs().quantile(0.99) <= 0.03 * real[name].std(), name
        assert_alike(real[name], rows[name], 0.2)


def test_an_age_a_length_and_a_day_follow_from_their_dates(fitted):
    rng = np.random.default_rng(3)
    start, minutes = moments(rng), rng.integers(5, 300, ROWS)
    real = table(
        rng,
        born=dates(rng, "1945-01-01", 22_000),
        seen=dates(rng, "2020-01-01", 3_650),
        start=start,
        end=start + minutes.astype("m8[m]"),
        minutes=minutes,
    ).with_columns(
        pl.col("start", "end").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    )

    def ages(frame):
        pairs = frame.select("born", "seen").rows()
        return [s.year - b.year - ((s.month, s.day) < (b.month, b.day)) for b, s in pairs]

    real = real.with_columns(age=pl.Series(ages(real)), day=pl.col("start").dt.date())
    rows = fitted(real).sample(seed=0)
    assert (rows["age"] == pl.Series(ages(rows))).mean() > 0.995
    assert (rows["end"] - rows["start"]).dt.total_seconds().equals(rows["minutes"] * 60)
    assert rows["day"].equals(rows["start"].dt.date())


def test_many_items_add_up_to_their_total_and_shares_to_a_hundred(fitted):
    rng = np.random.default_rng(4)
    items = rng.binomial(4, rng.beta(3, 3, (8_000, 1)), (8_000, 7))
    shares = rng.multinomial(100, rng.dirichlet([8, 5, 3], 8_000))
    names, parts = [f"q{n}" for n in range(7)], ["red", "green", "blue"]
    columns = dict(zip(names, items.T, strict=True)) | {"total": items.sum(axis=1)}
    rows = fitted(table(rng, **columns, **dict(zip(parts, shares.T, strict=True)))).sample(seed=0)
    assert rows.select(names).sum_horizontal().equals(rows["total"])
    assert (rows.select(parts).sum_horizontal() == 100).all()
    assert rows.select(parts).min_horizontal().min() >= 0


def test_exceptions_keep_their_share(fitted):
    rng = np.random.default_rng(5)
    net, tax = rng.integers(500, 9_000, ROWS), rng.integers(0, 900, ROWS)
    fee = (rng.random(ROWS) < 0.08) * rng.integers(10, 200, ROWS)
    model = fitted(table(rng, net=net, tax=tax, paid=net + tax + fee))
    rows = model.sample(seed=0)
    extra = rows["paid"] - rows["net"] - rows["tax"]
    assert (extra == 0).mean() == pytest.approx(0.92, abs=0.015)
    assert extra.min() == 0
    (finding,) = (each for each in model.findings if each.rule == "paid = net + tax")
    assert finding.share == pytest.approx(0.92, abs=0.015)


def test_nulls_and_sentinels_keep_their_shares_beside_a_gap(fitted):
    rng = np.random.default_rng(6)
    start, fate = moments(rng), rng.random(ROWS)
    never = datetime(9999, 12, 31, 23, 59, 59, 999_999)
    real = table(
        rng, start=start, end=start + rng.gamma(2, 86_400, ROWS).astype("m8[s]"), fate=fate
    )
    real = real.with_columns(
        start=pl.when(pl.col("fate") < 0.92).then("start"),
        end=pl.when(pl.col("fate") < 0.2).then(never).when(pl.col("fate") > 0.3).then("end"),
    ).drop("fate")
    rows = fitted(real).sample(seed=0)
    assert (rows["end"] == never).sum() == pytest.approx(0.2 * ROWS, rel=0.15)
    assert rows["end"].null_count() == pytest.approx(0.1 * ROWS, rel=0.2)
    gaps = rows.filter(pl.col("end") != never).select(pl.col("end") - pl.col("start"))["end"]
    assert gaps.min() >= timedelta(0)
    assert gaps.median() / timedelta(days=1) == pytest.approx(1.68, rel=0.1)  # of Γ(2)


def test_parts_stay_below_their_wholes_and_keep_their_distributions(fitted):
    rng = np.random.default_rng(7)
    lines = rng.poisson(rng.gamma(4, 5, ROWS))
    open_lines = rng.binomial(lines, rng.beta(2, 2, ROWS))
    real = table(
        rng, lines=lines, open=open_lines, cards=rng.binomial(open_lines, rng.beta(2, 1, ROWS))
    )
    model = fitted(real)
    rows = model.sample(seed=0)
    assert ((rows["cards"] <= rows["open"]) & (rows["open"] <= rows["lines"])).all()
    assert {"cards <= open", "open <= lines"} <= set(rules(model))
    for name in ("lines", "open", "cards"):
        assert rows[name].mean() == pytest.approx(real[name].mean(), rel=0.06)


def test_a_declared_order_does_not_stretch_the_stays(fitted):
    rng = np.random.default_rng(8)
    admitted = dates(rng, "2028-01-01", 1095)
    real = table(rng, admitted=admitted, discharged=admitted + 1 + rng.poisson(2, ROWS))
    rows = fitted(real, rules={"checks": ["admitted < discharged"]}).sample(seed=0)
    stays = (rows["discharged"] - rows["admitted"]).dt.total_days()
    assert (stays.min(), stays.mean()) == (1, pytest.approx(3, abs=0.15))


def test_a_declared_equation_keeps_the_length_and_needs_no_search(fitted):
    rng = np.random.default_rng(9)
    start, nights = dates(rng, "2028-01-01", 1095), 1 + rng.poisson(2, ROWS)
    real = table(rng, start=start, end=start + nights, nights=nights)
    model = fitted(real, rules={"checks": ["nights = end - start"]}, structure={"find": False})
    (drawn,) = model.draws(ROWS, np.random.default_rng(0))
    assert (drawn.repaired, drawn.rejected, model.findings) == (0, 0, [])
    assert drawn.frame["nights"].mean() == pytest.approx(3, abs=0.1)


def orders_table(rows=6_000):
    rng = np.random.default_rng(10)
    net, tax = rng.integers(500, 9_000, rows), rng.integers(0, 4_000, rows)
    return table(rng, **{"net (€)": net, "*": tax, "total": net + tax})


@pytest.mark.parametrize("off", ["total", "*", 'total = "net (€)" + "*"'])
def test_the_spec_turns_a_finding_off(fitted, off):
    model = fitted(orders_table(), structure={"off": [off]})
    rows = model.sample(seed=0)
    assert not [rule for rule in rules(model) if " = " in rule and "total" in rule]
    assert (rows["total"] == rows.get_column("net (€)") + rows.get_column("*")).mean() < 0.1


def test_a_saved_model_keeps_its_findings_and_meets_conditions_on_derived_columns(fitted, tmp_path):
    model = fitted(orders_table())
    model.save(tmp_path / "model")
    loaded = sg.load_model(tmp_path / "model")
    assert loaded.sample(50, seed=1).equals(model.sample(50, seed=1))
    assert 'total = "net (€)" + "*"' in rules(loaded)
    (drawn,) = loaded.draws(500, np.random.default_rng(0), where="total > 11000 and shop = 'a'")
    assert drawn.frame["total"].min() > 11_000
    for finding in (each for each in loaded.findings if each.is_check):
        assert not is_false(
            parse_condition(finding.rule, model.types), drawn.frame, model.types
        ).any()


def test_a_derived_column_keeps_to_its_declared_bounds(fitted):
    rows = fitted(orders_table(), columns={"total": {"bounds": [0, 12_000]}}).sample(seed=0)
    assert rows["total"].max() <= 12_000


@pytest.mark.parametrize("seed", range(3))
def test_independent_columns_yield_no_relation(fitted, seed):
    model = fitted(independent_columns(3_000, np.random.default_rng(seed)), privacy={"unit": "row"})
    assert [each for each in model.findings if len(each.columns) > 1] == []


def test_two_close_measures_keep_the_hole_in_their_difference():
    """The sides of a stone, which are never quite equal."""
    rng = np.random.default_rng(0)
    width = rng.uniform(4, 9, ROWS).round(2)
    gap = rng.choice([-1, 1], ROWS) * rng.integers(2, 22, ROWS) / 100
    real = table(rng, width=width, length=(width + gap).round(2))
    rows = sg.fit(real, seed=0, no_dp=True, spec=COPULA).sample(ROWS, seed=0)
    assert ((rows["length"] - rows["width"]).abs() < 0.015).mean() < 0.01
    assert_alike(real["length"], rows["length"], within=0.05)


def test_a_copy_is_exact_among_columns_that_are_all_close(fitted):
    """A share's prices over the years."""
    rng = np.random.default_rng(0)
    level = np.exp(rng.uniform(3, 8, ROWS))
    low, first, last, high = np.sort(level * rng.normal(1, 0.005, (4, ROWS)), axis=0).round(2)
    real = table(rng, open=first, high=high, low=low, close=last, adjusted=last)
    rows = fitted(real).sample(ROWS, seed=0)
    assert rows["adjusted"].equals(rows["close"])
