"""Weak ties: their features, their one measurement, and the tilts that keep them."""

import itertools
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import rankdata

from synthgate.codec.cells import LevelCells, NumberCells
from synthgate.codec.contingency import count
from synthgate.codec.features import feature_values, features_of
from synthgate.codec.numerics import balanced_uniforms, plain_uniforms
from synthgate.codec.stored import dump, load
from synthgate.expressions.regions import Region
from synthgate.generators.marginal.correlations import ClippedProducts, Gaps, commonest
from synthgate.generators.marginal.field import MarkovField
from synthgate.generators.marginal.generator import MarginalGenerator
from synthgate.generators.marginal.tilts import TiltedSampler, fit_tilts
from synthgate.privacy.units import Coins
from synthgate.spec import load_spec
from tests.generators.fitted import fit_generator
from tests.generators.marginal.test_generator import drawn, fit, task_of
from tests.privacy.replay import Reading, Recording, published
from tests.privacy.test_neighbours import POLICY

SIZES = [3, 2, 4, 3]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def levels(size):
    return LevelCells.of(tuple(map(str, range(size))), nullable=False)


def chain(rng):
    """A field of four variables in a row, in which 1 = 0 never comes with 2 = 0."""
    factors = {(v, v + 1): rng.uniform(0.5, 2, SIZES[v : v + 2]) for v in range(3)}
    factors[1, 2][0, 0] = 0
    field = MarkovField(SIZES, factors)
    return field, [features_of(levels(n), field.marginal((v,))) for v, n in enumerate(SIZES)]


def random_tilts(field, features, rng):
    none = Gaps(np.zeros([sum(map(len, features))] * 2), 0.0)
    return [
        replace(tilt, slopes=rng.normal(0, 0.2, tilt.slopes.shape))
        for tilt in fit_tilts(field, features, none, rng)
    ]


def enumerated(field, tilts):
    """The tilted distribution, cell by cell."""
    plain = np.einsum("ab,bc,cd->abcd", *field.factors.values())
    joint = np.ones(SIZES)
    for row in itertools.product(*map(range, SIZES)):
        known, earlier = [slice(None)] * 4, np.empty(0)
        for tilt in tilts:
            v, weights = tilt.variable, []
            for cell in range(SIZES[v]):
                known[v] = cell
                exponent = tilt.offsets[cell] + tilt.features[:, cell] @ tilt.slopes @ earlier
                weights.append(plain[tuple(known)].sum() * math.exp(exponent))
            joint[row] *= weights[row[v]] / (sum(weights) or 1)
            known[v], earlier = row[v], np.r_[earlier, tilt.features[:, row[v]]]
    return joint


def shares_of(codes):
    return count(codes, (0, 1, 2, 3), SIZES) / codes.shape[1]


def one_factor(rng, rows, columns, loading=0.5):
    """Each pair of columns has a correlation of about loading²."""
    values = loading * rng.normal(size=rows) + rng.normal(size=(columns, rows)) * (
        math.sqrt(1 - loading**2)
    )
    return pl.DataFrame({f"x{n}": np.rint(x).clip(-2, 2).astype(int) for n, x in enumerate(values)})


def correlations(table):
    matrix = np.corrcoef(table.fill_null(0).to_numpy().T)
    return matrix[np.triu_indices_from(matrix, 1)]


@pytest.fixture(scope="module")
def wide():
    table = one_factor(np.random.default_rng(0), 10_000, 20)
    return table, fit(table)


def test_a_number_gives_its_standardised_rank_and_its_null_flag(rng):
    codes = rng.choice(4, 1000, p=[0.5, 0.1, 0.2, 0.2])
    cells = NumberCells.of(np.arange(3.0), np.arange(3.0), 1, nullable=True)
    ranks = np.full(1000, ((codes < 3).sum() + 1) / 2)
    ranks[codes < 3] = rankdata(codes[codes < 3])
    expected = [(x - x.mean()) / x.std() for x in (ranks, codes == 3)]
    assert features_of(cells, np.bincount(codes) / 1000)[:, codes] == pytest.approx(
        np.array(expected)
    )


@pytest.mark.parametrize(
    ("shares", "features"),
    [([1.0], 0), ([0.999, 0.001], 0), ([0.6, 0.4], 1), ([0.5, 0.3, 0.199, 0.001], 3)],
)
def test_only_common_levels_have_features(shares, features):
    assert len(features_of(levels(len(shares)), np.array(shares))) == features


def test_the_rarest_flags_are_left_out_first():
    features = [features_of(levels(3), np.array(s)) for s in ([0.5, 0.45, 0.05], [0.1, 0.5, 0.4])]
    assert [each.argmax(axis=1).tolist() for each in commonest(features, 4)] == [[0, 1], [1, 2]]


def test_every_possible_row_adds_the_same_to_any_table_and_no_more_than_the_sensitivity(rng):
    features = [features_of(levels(3), np.array([0.9, 0.08, 0.02]))] * 4
    codes = rng.choice(3, (4, 20_001), p=[0.9, 0.08, 0.02])
    products = ClippedProducts.of(features, codes)
    before, lengths = products.sums(codes), []
    for row in itertools.product(range(3), repeat=4):
        alone = products.sums(np.array(row)[:, None])
        assert (products.sums(np.c_[row, codes]) - before == alone).all()
        lengths.append(np.linalg.norm(alone))
    assert 0.95 < max(lengths) / products.sensitivity <= 1


def test_tilted_draws_follow_the_enumerated_distribution(rng):
    field, features = chain(rng)
    tilts = random_tilts(field, features, rng)
    shares = shares_of(TiltedSampler(tilts, field, field).draw(200_000, rng))
    assert shares == pytest.approx(enumerated(field, tilts), abs=0.003)
    assert not shares[:, 0, 0].any()


def test_balanced_draws_follow_it_too_and_their_shares_vary_less(rng):
    field, features = chain(rng)
    tilts = random_tilts(field, features, rng)
    sampler = TiltedSampler(tilts, field, field)
    plain, balanced = (
        np.array([shares_of(sampler.draw(2_000, rng, each)) for _ in range(100)])
        for each in (plain_uniforms, balanced_uniforms)
    )
    assert balanced.mean(axis=0) == pytest.approx(enumerated(field, tilts), abs=0.003)
    margins = [np.hstack([a.sum((2, 3, 4)), a.sum((1, 2, 3))]) for a in (plain, balanced)]
    assert margins[1].var(axis=0).sum() < 0.6 * margins[0].var(axis=0).sum()


@pytest.mark.parametrize("variable", range(4))
def test_a_condition_on_a_tilted_field_has_its_chance_and_its_distribution(rng, variable):
    field, features = chain(rng)
    tilts = random_tilts(field, features, rng)
    allowed = np.eye(SIZES[variable])[1]
    given = MarkovField(SIZES, field.factors | {(variable,): allowed})
    joint = np.moveaxis(np.moveaxis(enumerated(field, tilts), variable, 3) * allowed, 3, variable)
    sampler = TiltedSampler(tilts, field, given)
    chance = math.exp(given.log_mass - field.log_mass) * sampler.weighted(50_000, rng)[1].mean()
    assert chance == pytest.approx(joint.sum(), rel=0.02)
    assert shares_of(sampler.draw(300_000, rng)) == pytest.approx(joint / joint.sum(), abs=0.006)


def test_tilts_add_the_gaps_and_keep_the_shares(rng):
    field, features = chain(rng)
    gaps = np.zeros([sum(map(len, features))] * 2)
    # The first levels of the two ends of the chain, which the other levels make up for.
    gaps[:3, -3:] = 0.2 * np.outer(*(features[v][:, 0] / features[v][0, 0] for v in (0, 3)))
    tilts = fit_tilts(field, features, Gaps(gaps + gaps.T, 0.0), rng)
    plain, tilted = (
        each.draw(100_000, rng) for each in (field, TiltedSampler(tilts, field, field))
    )
    before, after = (np.corrcoef(feature_values(features, codes)) for codes in (plain, tilted))
    assert after - before == pytest.approx(gaps + gaps.T, abs=0.04)
    for variable, row in enumerate(tilted):
        assert np.bincount(row) / row.size == pytest.approx(field.marginal((variable,)), abs=0.01)


def test_the_weak_ties_of_a_wide_table_are_kept(wide):
    table, generator = wide
    tilted, plain = (
        np.abs(correlations(drawn(each)) - correlations(table)).mean()
        for each in (generator, replace(generator, tilts=()))
    )
    assert tilted < min(0.05, plain / 2)


def test_the_generator_answers_conditions_with_its_tilts(wide, rng):
    _, generator = wide
    within = dict.fromkeys(["x0", "x7", "x13"], Region(intervals=((1, math.inf),)))
    rows = drawn(generator, 200_000)
    met = rows.filter(pl.min_horizontal(*within) >= 1)
    assert generator.probability(within, rng) == pytest.approx(met.height / rows.height, rel=0.06)
    given = generator.draw(5000, rng, within)
    assert given.mean().row(0) == pytest.approx(met.mean().row(0), abs=0.1)


def test_replicates_vary_the_ties_and_not_the_shares(wide, rng):
    _, generator = wide
    tables = [drawn(replace(generator, tilts=each.tilts)) for each in generator.replicates(8, rng)]
    assert 0.008 < np.std(list(map(correlations, tables)), axis=0).mean() < 0.05
    assert pl.concat(tables).std().row(0) == pytest.approx(drawn(generator).std().row(0), abs=0.04)


def test_no_tie_is_invented_between_independent_columns(rng):
    assert np.abs(correlations(drawn(fit(one_factor(rng, 10_000, 20, loading=0))))).mean() < 0.015


@pytest.mark.parametrize(("rows", "columns", "runs"), [(5000, 3, 0), (5000, 10, 1), (200, 30, 0)])
def test_correlations_are_measured_only_where_they_pay(rng, rows, columns, runs):
    table = one_factor(rng, rows, columns)
    task = task_of(table, columns={name: {"levels": [-2, -1, 0, 1, 2]} for name in table.columns})
    fit_generator(MarginalGenerator, task)
    assert [event.purpose for event in task.curator.account.events].count("correlations") == runs
    assert task.curator.rho_left < 0.01


def test_tilts_are_stored(wide):
    state = dump(MarginalGenerator, wide[1])
    assert drawn(load(MarginalGenerator, state), 100).equals(drawn(wide[1], 100))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tilt: {"variable": tilt.variable + 1}, "order of drawing"),
        (lambda tilt: {"slopes": tilt.slopes[:, 1:]}, "does not match"),
        (lambda tilt: {"offsets": tilt.offsets + 1e30}, "too steep"),
        (
            lambda tilt: {name: getattr(tilt, name)[[0] * 200] for name in ("features", "slopes")},
            "too many",
        ),
        (lambda _: {"deviation": math.nan}, "out of range"),
    ],
)
def test_damaged_tilts_are_refused(wide, change, message):
    *others, last = wide[1].tilts
    with pytest.raises(ValueError, match=message):
        replace(wide[1], tilts=(*others, replace(last, **change(last))))


def test_an_extreme_row_changes_a_release_only_through_the_mechanisms(rng, tmp_path):
    table, path = one_factor(rng, 3000, 8), tmp_path / "table.csv"
    spec = POLICY | {"privacy": {"unit": "row", "epsilon": 10}}
    coins, first = Coins.secret(), Recording()

    def release(frame, recording, base=None):
        frame.write_csv(path)
        reading = Reading.of(path, load_spec(spec))
        with reading.coupled(coins, base and reading.added_to(base, 1)):
            return reading, published(path, tmp_path, recording, spec=spec, rows=200)

    base, expected = release(table, first)
    place = [event.purpose for event, *_ in first.calls].index("correlations")
    for row in ([2**62] * 8, [None, -(2**62)] * 4):
        extra, second = pl.DataFrame([row], table.schema, orient="row"), Recording(first)
        assert release(pl.concat([extra, table]), second, base)[1] == expected
        assert (second.calls[place][1] != first.calls[place][1]).any()
