"""A person's key is told by how it behaves, and ordinary codes and amounts are not keys."""

import numpy as np
import polars as pl
import pytest

from synthgate.discovery.roles.person_keys import person_key

PEOPLE, ROWS = 2_000, 20_000


def table(key, name="Schlüssel", **others):
    rng = np.random.default_rng(1)
    ordinary = {"x": rng.normal(size=len(key)), "kind": rng.choice(list("abc"), len(key))}
    return pl.DataFrame({name: key} | others | ordinary)


def found(frame, rate=1.0):
    return (person_key(frame, rate) or [None])[0]


def panel(is_balanced):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(PEOPLE), 10 if is_balanced else rng.geometric(0.2, PEOPLE))
    return person, rng.choice(["F", "M"], PEOPLE)[person]


@pytest.mark.parametrize("name", ["id", "subject", "caseid", "patient_id", "Kunde", "患者"])
@pytest.mark.parametrize(
    "spell",
    [int, float, "P-{:04}".format, "P{}".format, "{:05}".format],
    ids=["int", "float", "text", "code", "zeros"],
)
@pytest.mark.parametrize("is_balanced", [True, False])
def test_a_key_is_found_by_a_constant_or_by_adjacent_rows(name, spell, is_balanced):
    person, sex = panel(is_balanced)
    key = [spell(each) for each in person]
    assert found(table(key, name)) == name
    assert found(table(key, name, sex=sex).sample(fraction=1, shuffle=True, seed=0)) == name


def test_a_panel_sorted_by_wave_is_found_by_its_equal_counts():
    assert found(table(np.tile(np.arange(PEOPLE), 10))) == "Schlüssel"


def test_a_key_is_found_in_a_thin_sample():
    person, sex = panel(is_balanced=True)
    frame = table(person, sex=sex).sample(fraction=1, shuffle=True, seed=0)
    assert found(frame.head(ROWS // 20), rate=1 / 20) == "Schlüssel"


def test_one_repeat_is_enough_under_a_persons_name_and_none_is_no_key():
    assert found(table([*range(500), 7], "patient_id")) == "patient_id"
    assert found(table(range(500), "patient_id")) is None


def test_the_person_is_preferred_to_their_orders():
    person, sex = panel(is_balanced=True)
    assert (
        found(table(np.arange(ROWS) // 2, "order_id", customer_id=person, sex=sex)) == "customer_id"
    )


def ordinary_tables():
    rng = np.random.default_rng(0)
    age, postcode = rng.integers(18, 91, ROWS), rng.integers(10_000, 12_000, ROWS)
    job = (rng.zipf(1.3, ROWS) % 600).astype(int)
    price, day = rng.lognormal(6, 0.6, ROWS).astype(int), rng.integers(18_000, 19_000, ROWS)
    region = rng.choice(60, ROWS, p=rng.dirichlet(np.ones(60) * 3))
    yield "an age and its square", table(age, square=age**2)
    yield "a postcode and its town", table(postcode, town=[f"t{code // 40}" for code in postcode])
    yield "a job and its prestige", table(job, prestige=rng.integers(10, 90, 600)[job])
    yield "sorted amounts", table(np.sort(price))
    yield "sorted round amounts", table(np.sort(rng.integers(200, 900, ROWS) * 100))
    yield "an amount and its last digit", table(price, cents=price % 100)
    yield "sorted dates as text", table(pl.Series(np.sort(day)).cast(pl.Date).cast(pl.String))
    yield "sorted regions", table([f"r{r}" for r in np.sort(region)], coast=np.sort(region) % 2)
    yield "products", table(postcode, "product_id", cost=rng.random(12_000)[postcode])
    item = rng.integers(300, size=ROWS)
    yield "articles", table(rng.permutation(9_000)[item], cost=rng.random(300)[item])
    yield "sorted weeks", table(np.arange(ROWS) // 385)
    wage = np.where(age < 40, np.nan, (postcode + 0.5) * 1.1)
    yield "fractions beside NaN", table(wage, survey=rng.integers(9, size=12_000)[postcode])
    yield "a party", table(np.sort(age % 7), "pid", label=np.sort(age % 7) * 2)


@pytest.mark.parametrize(
    ("case", "frame"), list(ordinary_tables()), ids=lambda v: v if isinstance(v, str) else ""
)
def test_ordinary_codes_and_amounts_are_no_key(case, frame):
    assert found(frame) is None


def test_a_key_is_found_beside_guests_or_typing_errors_and_in_steps_of_ten():
    rng = np.random.default_rng(0)
    person, sex = panel(is_balanced=False)
    chance, any_sex = rng.random(len(sex)), rng.permutation(sex)
    tables = [
        table(np.where(chance < 0.3, 0, person + 1), sex=np.where(chance < 0.3, any_sex, sex)),
        table(person, sex=np.where(chance < 0.04, any_sex, sex)),
        table(10 * person, sex=sex),
    ]
    assert [found(t.sample(fraction=1, shuffle=True, seed=0)) for t in tables] == ["Schlüssel"] * 3
