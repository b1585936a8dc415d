"""What a run does with keys, contacts, names and columns that only look like them."""

import numpy as np
import polars as pl
import pytest
from faker import Faker

import synthgate as sg
from tests.support import COPULA, people, readable

ROWS = 6_000
BOTH = pytest.mark.parametrize("mode", [{}, {"no_dp": True, "spec": COPULA}], ids=["dp", "open"])


def with_column(name, values, rows=ROWS):
    """Ordinary columns, and one that draws its cells from `values`."""
    drawn = np.random.default_rng(1).integers(len(values), size=rows)
    return people(rows).with_columns(pl.Series(name, values).gather(drawn))


def made_up(provider, count):
    faker = Faker()
    faker.seed_instance(0)
    return [getattr(faker.unique, provider)() for _ in range(count)]


def refused(message, table, **options):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(table, **options)
    assert not sg.Ledger().path.exists()


@pytest.mark.parametrize("name", ["id", "subject", "caseid", "Versicherter"])
def test_people_with_ten_rows_each_stop_the_run_even_if_their_key_is_dropped(name, tmp_path):
    people(ROWS).with_columns(pl.Series(name, np.arange(ROWS) // 10)).write_csv(tmp_path / "t.csv")
    refused(f"--unit {name}", tmp_path / "t.csv")
    refused(f"--unit {name}", tmp_path / "t.csv", drop=[name], no_dp=True)


def test_one_person_with_two_rows_is_found_beyond_the_sample(monkeypatch):
    monkeypatch.setattr("synthgate.workflow.checks.proposed.sample_rows", lambda _: 100)
    refused("--unit user_id", people(ROWS).with_columns(user_id=np.arange(ROWS) % (ROWS - 1)))


@BOTH
@pytest.mark.parametrize("provider", ["ascii_free_email", "name", "ipv4"])
def test_contacts_and_names_go_nowhere_whatever_their_column_is_called(mode, provider, tmp_path):
    values = made_up(provider, 20)
    model = sg.fit(with_column("created_by", values), tmp_path / "model", **mode)
    assert list(model.not_modelled) == ["created_by"]
    published = readable(tmp_path / "model") + model.sample(seed=0).write_csv()
    assert [value for value in values if value in published] == []


@pytest.mark.parametrize(("provider", "count"), [("ascii_free_email", 50), ("name", 300)])
def test_no_file_of_a_release_without_dp_holds_a_contact_or_a_name(provider, count, tmp_path):
    values = made_up(provider, count)
    table = with_column("erfasst_von", values, 15_000)
    release = sg.release(table, tmp_path / "out", no_dp=True, seed=1)
    assert release
    published = "".join(map(readable, [*release.folder.iterdir(), release.model_path]))
    assert [value for value in values if value in published] == []


@BOTH
@pytest.mark.parametrize("provider", ["ascii_free_email", "name"])
def test_a_minority_of_contacts_stops_the_run_until_the_spec_speaks(mode, provider):
    table = with_column("created_by", made_up(provider, 5) + ["system"] * 20)
    refused("created_by.*seems to hold.*placeholder", table, **mode)
    spec = mode.get("spec", {}) | {"columns": {"created_by": {"placeholder": False}}}
    assert not sg.fit(table, **mode | {"spec": spec}).not_modelled


def test_telephone_numbers_stored_as_numbers_stop_the_run():
    refused("telephone or account", with_column("x", [4155550101 + 7 * n for n in range(13)]))


@BOTH
def test_pizzas_and_parties_are_modelled(mode):
    pizzas = [f"pizza_{letter}" for letter in "abcdefghijklmnop"]
    table = with_column("name", pizzas).with_columns(pid=np.arange(ROWS) % 7)
    model = sg.fit(table, **mode)
    rows = model.sample(seed=0)
    assert not model.not_modelled
    assert set(rows["name"]) - {"(other)"} == set(pizzas)
    assert rows["pid"].is_between(0, 6).mean() > 0.99


@BOTH
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"{n / 10} kg" for n in range(20_000)], "not clearly"),
        ([f"town {n}" for n in range(1_100)], "not clearly|hardly any"),
    ],
    ids=["measurements", "rare levels"],
)
def test_a_column_that_would_be_lost_stops_the_run(mode, values, message):
    refused(message, with_column("x", values), **mode)


def test_levels_too_rare_for_the_budget_stop_the_run_and_declaring_them_settles_it():
    towns = [f"town {n}" for n in range(400)]
    refused("hardly any.*its levels", with_column("x", towns))
    assert not sg.fit(with_column("x", towns), spec={"columns": {"x": {"levels": towns}}}).pooled


def staff(reports_to="manager_id"):
    keys = np.random.default_rng(0).choice(900_000, ROWS, replace=False) + 100_000
    return with_column(reports_to, keys[:200]).with_columns(employee_id=keys)


@BOTH
@pytest.mark.parametrize("parent", ["real.csv", "copy.csv"])
def test_a_foreign_key_into_the_real_table_is_refused(mode, parent, tmp_path):
    for name in ("real.csv", parent):
        staff().write_csv(tmp_path / name)
    key = {"columns": "manager_id", "table": str(tmp_path / parent), "references": "employee_id"}
    spec = {"rules": {"foreign_keys": [key]}}
    refused("real table", tmp_path / "real.csv", **mode | {"spec": spec})


def test_a_foreign_key_into_a_list_of_people_is_refused(tmp_path):
    staff().select("employee_id").write_csv(tmp_path / "staff.csv")
    key = {
        "columns": "manager_id",
        "table": str(tmp_path / "staff.csv"),
        "references": "employee_id",
    }
    refused("point to people", staff(), spec={"rules": {"foreign_keys": [key]}})


@BOTH
def test_a_column_of_real_keys_is_replaced_or_stops_the_run(mode):
    refused("values of 'employee_id'", staff("chef"), **mode)
    assert list(sg.fit(staff(), **mode).not_modelled) == ["manager_id", "employee_id"]


def with_units(*odd):
    return people(ROWS).with_columns(
        who=pl.Series([*odd, *map(str, range(100, 100 + ROWS))][:ROWS])
    )


@pytest.mark.parametrize("odd", [("Ab3X", "aB3x"), ("007", "7")])
def test_units_that_may_be_one_person_or_two_stop_the_run(odd):
    refused(f"'{odd[0]}' and '{odd[1]}'.*unit_spelling", with_units(*odd), unit="who")
    privacy = {"unit": "who", "max_rows": 1, "unit_spelling": "exact"}
    assert sg.fit(with_units(*odd), spec={"privacy": privacy}).provenance.unit == "who"


@pytest.mark.parametrize("blank", [None, " ", "N/A"])
def test_rows_with_no_unit_stop_the_run_unless_they_are_dropped(blank):
    table = with_units(*[blank] * 1_000)
    refused("Some rows have no 'who'", table, unit="who")
    spec = COPULA | {"privacy": {"unit": "who", "max_rows": 5, "drop_rows_without_unit": True}}
    assert sg.fit(table, no_dp=True, spec=spec).rows == ROWS - 1_000


@pytest.mark.parametrize("name", ["Unnamed: 0", "row", "index", "Nr"])
def test_evaluate_leaves_out_a_counter(name):
    real, fresh = (
        people(1_500, seed).with_columns(pl.Series(name, np.arange(1_500) + 1_500 * seed))
        for seed in range(2)
    )
    evaluation = sg.evaluate(real, fresh, metrics=["tv", "detection"])
    assert list(evaluation.assessment.left_out) == [name]
    assert evaluation["detection"].value < 0.6


def named(spelling, count=30):
    pairs = zip(made_up("first_name", count), made_up("last_name", count), strict=True)
    return [spelling.format(*pair, n=1_000 + n) for n, pair in enumerate(pairs)]


@pytest.mark.parametrize(
    "values",
    [
        *map(named, ["{} {} ({n})", "{}.{}", "CORP\\{}.{}", "Approved by {} {}"]),
        *map(named, ["call 07700 90{n}", "https://example.org/in/x{n}", "00:00:5e:00:53:01"]),
        [*named("{} {}", 2), *"abcdef"],
    ],
    ids=lambda values: values[0],
)
def test_names_and_contacts_within_longer_cells_stop_the_run(values):
    refused("seems to hold", with_column("x", values))


def test_versions_are_no_addresses():
    assert not sg.fit(with_column("version", [f"10.2.{n}.1" for n in range(5)])).not_modelled


def test_a_column_named_like_a_companion_is_checked_too():
    table = with_column("pay (code)", made_up("ascii_free_email", 20))
    assert list(sg.fit(table).not_modelled) == ["pay (code)"]


def test_real_keys_are_found_as_floats_and_beside_a_dropped_or_unnamed_key(tmp_path):
    table = staff("chef").with_columns(pl.col("chef").cast(pl.Float64))
    table.write_csv(tmp_path / "t.csv")
    refused("values of 'employee_id'", tmp_path / "t.csv")
    refused("values of 'employee_id'", tmp_path / "t.csv", drop=["employee_id"])
    refused("values of 'Nr'", table.rename({"employee_id": "Nr"}))


def test_a_long_tailed_count_beside_a_counter_holds_no_keys():
    points = np.random.default_rng(0).lognormal(4, 2, ROWS).astype(int) + 1
    table = people(ROWS).with_columns(id=np.arange(1, ROWS + 1), points=points)
    assert list(sg.fit(table, no_dp=True, spec=COPULA).not_modelled) == ["id"]


@pytest.mark.parametrize("label", ["unknown", "0", "-1"])
def test_a_label_that_stands_for_many_people_stops_the_run(label):
    refused("may stand for many", with_units(*[label] * 1_000), unit="who")


def test_contacts_in_a_saved_model_or_in_another_tools_rows_are_refused(tmp_path):
    contacts, plain = with_column("x", ["a@example.org", "desk"]), with_column("x", ["a", "desk"])
    spec = COPULA | {"columns": {"x": {"placeholder": False}}}
    model = sg.fit(contacts, no_dp=True, spec=spec)
    holdout = people(1_000, seed=5).with_columns(x=pl.lit("desk"))
    for given in ({"model": model}, {"synthetic": contacts}):
        with pytest.raises(sg.InputError, match="seems to hold contacts"):
            sg.release(plain, tmp_path / "out", no_dp=True, holdout=holdout, **given)


def test_a_contact_within_a_code_among_numbers_is_not_published():
    cells = [*map(str, range(100, 900)), *["call 415-555-0142"] * 30, *["refused"] * 200]
    rows = sg.fit(with_column("x", cells), no_dp=True, spec=COPULA).sample(seed=0)
    assert {cell for cell in rows["x"] if not cell.isdigit()} == {"refused", "(other)"}


def test_a_rule_on_a_code_of_a_replaced_column_is_refused_before_the_spend():
    table = with_column("manager_id", [*map(str, range(1_000, 3_000)), *["vacant"] * 300])
    refused("vacant", table, spec={"rules": {"checks": ["manager_id != 'vacant'"]}})


@BOTH
@pytest.mark.parametrize(
    "level", ["São Paulo ", "são paulo", "Sao Paulo", "Sa\u0303o Paulo", "São Palo"]
)
def test_a_misspelt_level_stops_the_run_before_it_spends(level, mode):
    spec = mode.get("spec", {}) | {"columns": {"town": {"levels": ["Lima", level]}}}
    table = with_column("town", ["Lima", "São Paulo"])
    refused("but its rows have .* would be lost", table, **mode | {"spec": spec})


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["ward 11", "ward 12"], ["ward 11", "ward 13"]),
        (["Group A", "Group B"], ["Group A", "Group C"]),
        (["male", "female"], ["male"]),
        (["Lima"] * 9 + ["LIMA"], ["Lima"]),
        ([1, 2], [1, 3]),
    ],
)
def test_other_values_outside_the_levels_are_left_out_and_counted(values, levels, caplog):
    table = with_column("kept", values)
    model = sg.fit(table, spec=COPULA | {"columns": {"kept": {"levels": levels}}}, no_dp=True)
    outside = (table["kept"] == values[-1]).sum()
    assert f"In {outside:,} of {ROWS:,} rows checked, 'kept' has a value outside" in caplog.text
    assert set(model.sample(1_000, seed=0)["kept"]) == {values[0]}


def test_levels_may_list_whole_codes_that_are_cut_to_a_prefix(caplog):
    codes = ["ABCD1", "ABCE2"]
    spec = COPULA | {"columns": {"kept": {"levels": codes, "prefix": 4}}}
    model = sg.fit(with_column("kept", codes), spec=spec, no_dp=True)
    assert set(model.sample(1_000, seed=0)["kept"]) == {"ABCD", "ABCE"}
    assert "outside its declared levels" not in caplog.text
