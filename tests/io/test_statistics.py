"""Stata, SPSS and SAS. Files are made, and what is written is read, by pandas or pyreadstat."""

import gzip
import io
import sys
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

import synthgate as sg
from synthgate.discovery.types.exact import parse_exactly
from synthgate.errors import InputError
from synthgate.io.reading import open_table, read_back
from synthgate.io.writing import write_stream, write_table
from synthgate.spec import load_spec
from tests.support import COPULA, readable

EXTENSIONS = [".dta", ".sav", ".xpt"]
ROWS = 3_000
TOWNS = {1: "Leeds", 2: "York", 3: "Hull", 4: "Nowhere", 5: "Tinyplace"}
SECRETS = ["Tinyplace", "Nowhere", "Hushed", "Zzyzx", "Unwanted", "123456"]


def survey():
    """One person is from Tinyplace, nobody is from Nowhere, and a tenth refuse to give a wage."""
    rng = np.random.default_rng(0)
    town = np.append(5, rng.choice([1, 2, 3], ROWS - 1))
    wage = rng.integers(200, 900, ROWS).astype(float)
    frame = pd.DataFrame({"town": town, "wage": wage, "smokes": rng.integers(1, 3, ROWS)})
    frame["who"] = rng.permutation(ROWS)
    frame["extra"] = 0
    labels = {
        "town": TOWNS,
        "smokes": {1: "Yes", 2: "No"},
        "who": {n: f"Zzyzx Number{n}" for n in range(ROWS)},
    }
    about = {
        "file_label": "Hushed",
        "column_labels": {"wage": "Weekly wage", "who": "who==Zzyzx", "extra": "Unwanted"},
    }
    return frame, rng.random(ROWS) < 0.1, labels, about


def stata_survey(path):
    frame, refused, labels, about = survey()
    frame["wage"] = frame["wage"].astype(object).mask(refused, "r")
    labels["wage"] = {"r": "Refused"}
    pyreadstat.write_dta(
        frame, path, variable_value_labels=labels, missing_user_values={"wage": ["r"]}, **about
    )
    return pyreadstat.read_dta, "r"


def spss_survey(path):
    frame, refused, labels, about = survey()
    frame["wage"] = frame["wage"].mask(refused, -9)
    frame.loc[0, "wage"] = 123_456
    labels["wage"] = {-9: "Refused"}
    missing = {"wage": [-9, 123_456]}
    pyreadstat.write_sav(
        frame,
        path,
        variable_value_labels=labels,
        missing_ranges=missing,
        note="Hushed",
        **about,
    )
    return pyreadstat.read_sav, -9


def rewritten(path, output, spec=None):
    """The table written again with all of its labels, as if each were public."""
    source = parse_exactly(open_table(path, spec := load_spec(spec)), spec)
    levels = {name: [v.cell for v in each.values] for name, each in source.origin.variables.items()}
    origin = source.origin.publishing(source.types, levels)
    write_table(source.frames(), output, source.types, origin)
    assert_frame_equal(read_back(output, source.types, origin).collect(), source.collect())
    return output


@pytest.mark.parametrize(
    ("name", "save", "options"),
    [("real.dta", stata_survey, {"epsilon": 10}), ("real.sav", spss_survey, {"no_dp": True})],
)
def test_a_release_has_the_labels_of_public_values_and_no_others(tmp_path, name, save, options):
    read, refused = save(real := tmp_path / name)
    waived = {"severity": {"C40-201": "warn", "C40-202": "warn"}}
    spec = waived | {"privacy": {"unit": "row"}} | (COPULA if "no_dp" in options else {})
    spec["columns"] = {"who": {"placeholder": "name"}}
    sg.release(real, out := tmp_path / "out", spec=spec, drop="extra", seed=1, **options)
    rows, about = read(out / f"synthetic{real.suffix}", user_missing=True)

    labels = about.variable_value_labels
    assert labels["smokes"] == {1: "Yes", 2: "No"}
    assert {n: t for n, t in labels["town"].items() if t != "(other)"} == {
        n: TOWNS[n] for n in (1, 2, 3)
    }
    assert set(rows["town"]) <= set(labels["town"])
    assert labels["wage"] == {refused: "Refused"}
    assert about.column_labels == [None, "Weekly wage", None, None]
    assert (rows["wage"] == refused).mean() == pytest.approx(0.1, abs=0.03)
    assert rows["wage"][rows["wage"] != refused].astype(float).mean() == pytest.approx(550, abs=20)
    if refused == -9:
        assert about.missing_ranges == {"wage": [{"lo": -9, "hi": -9}]}
    for file in out.iterdir():
        text = file.read_text("latin-1") if file.stem == "synthetic" else readable(file)
        assert [secret for secret in SECRETS if secret in text] == [], file


def test_a_model_keeps_labels_for_each_format_that_it_is_sampled_to(cli):
    spss_survey("real.sav")
    sg.fit("real.sav", "model", no_dp=True, spec=COPULA, drop=["who", "extra"])
    for output in ("a.sav", "a.dta", "a.csv"):
        assert cli("sample", "model", "-o", output, "--rows", 300, "--seed", 1)[0] == 0
    assert_frame_equal(sg.read_table("a.csv"), sg.read_table("a.sav"))
    assert set(pyreadstat.read_sav("a.sav")[0]["town"]) == {1, 2, 3}
    assert set(pd.read_stata("a.dta")["town"]) == {"Leeds", "York", "Hull"}
    status, spec, _ = cli("init", "real.sav")
    assert status == 0
    assert '[columns."wage"]' in spec
    assert "Leeds" not in spec


def test_labels_that_could_mislead_are_read_with_their_numbers(tmp_path):
    labels = {0: "None", 1: "2010", 2: "Other", 3: "other", 4: "18-24", 5: "5", 6: "1 Jan 2030"}
    frame = pd.DataFrame({"x": [*range(8), 97, 98]})
    missing = {"x": [{"lo": 90, "hi": float("inf")}]}
    pyreadstat.write_sav(
        frame,
        path := tmp_path / "t.sav",
        variable_value_labels={"x": labels},
        missing_ranges=missing,
    )
    assert sg.read_table(path)["x"].to_list() == [
        *("None (0)", "2010 (1)", "Other (2)", "other (3)", "18-24", "5", "1 Jan 2030 (6)", "7"),
        *("missing (97)", "missing (98)"),
    ]
    rows, about = pyreadstat.read_sav(rewritten(path, tmp_path / "again.sav"))
    assert rows["x"].dropna().tolist() == list(range(8))
    assert about.variable_value_labels == {"x": labels}


def test_the_labelled_ends_of_a_scale_stay_amounts(tmp_path):
    sparse = {n: f"{n} Zzyzx" for n in (10, 20, 30)}
    labels = {"children": {0: "None", 8: "8 or more"}, "firm": sparse, "only": {0: "Zzyzx"}}
    frame = pd.DataFrame({"children": [0, 3, 8], "firm": [10, 20, 30], "only": 0}, dtype="int32")
    pyreadstat.write_dta(frame, path := tmp_path / "t.dta", variable_value_labels=labels)
    assert sg.read_table(path).row(2) == (8, "30 Zzyzx", "Zzyzx")
    source = parse_exactly(open_table(path))
    write_table(source.frames(), again := tmp_path / "again.dta", source.types, source.origin)
    assert pyreadstat.read_dta(again)[1].variable_value_labels == {"children": labels["children"]}


@pytest.mark.parametrize(
    ("declared", "cells"),
    [
        ({"levels": [1, 2, -1]}, [1, 2, -1]),
        ({"type": "integer"}, [1, 2, -1]),
        ({"bounds": [1, 2]}, ["1", "2", "Refused"]),
        ({"type": "integer", "codes": [-1]}, ["1", "2", "-1"]),
    ],
)
def test_a_spec_may_speak_of_labelled_values_by_their_numbers(tmp_path, declared, cells):
    labels = {"x": {1: "Low", 2: "High", -1: "Refused"}}
    frame = pd.DataFrame({"x": np.int32([1, 2, -1] * 60)})
    pyreadstat.write_dta(frame, path := tmp_path / "t.dta", variable_value_labels=labels)
    spec = {"columns": {"x": declared}}
    assert sg.read_table(path, spec)["x"].to_list() == cells * 60
    again = pd.read_stata(rewritten(path, tmp_path / "again.dta", spec))
    assert again["x"].tolist() == ["Low", "High", "Refused"] * 60


def test_another_table_may_hold_the_numbers_or_fewer_labels(tmp_path):
    labels = {1: "Other", 2: "Other", 3: "Farm"}
    frame = pd.DataFrame({"x": [1.0, 3.0] * 50})
    pyreadstat.write_sav(frame, real := tmp_path / "r.sav", variable_value_labels={"x": labels})
    fewer = {"x": {1: "Other", 3: "Farm"}}
    pyreadstat.write_sav(frame, other := tmp_path / "o.sav", variable_value_labels=fewer)
    frame.to_csv(text := tmp_path / "o.csv", index=False)
    for table in (frame, other, text):
        cells = open_table(table, like=open_table(real).origin).collect()["x"]
        assert cells.to_list() == ["Other (1)", "Farm"] * 50
    assert sg.evaluate(real, frame, metrics=["tv"]).metrics["tv"].value == 0


TYPED = pl.DataFrame(
    {
        "count": [1, None, 3_000_000_000],
        "mass": [0.1, 2.25, None],
        "town": ["Århus", None, "00471"],
        "day": [date(1959, 12, 31), date(9999, 12, 31), None],
        "at": [datetime(2030, 1, 31, 23, 59, 1, 250_000), None, datetime(1950, 1, 1)],
        "clock": [time(9, 30), time(23, 59, 59), None],
        "took": [timedelta(hours=25), timedelta(minutes=-45), None],
    }
)


@pytest.mark.parametrize("extension", [*EXTENSIONS, ".dta.gz", ".sav.zip"])
def test_values_and_times_come_back(tmp_path, extension):
    source = parse_exactly(open_table(TYPED))
    write_table([TYPED[:1], TYPED[1:]], path := tmp_path / f"t{extension}", source.types)
    assert_frame_equal(sg.read_table(path), TYPED)
    assert_frame_equal(sg.read_table(rewritten(path, tmp_path / f"again{extension}")), TYPED)
    if extension in EXTENSIONS:
        read = {".dta": "read_dta", ".sav": "read_sav", ".xpt": "read_xport"}[extension]
        theirs, about = getattr(pyreadstat, read)(path, output_format="polars")
        assert_frame_equal(theirs["day", "at", "clock"], TYPED["day", "at", "clock"])
        assert about.creation_time.year == 2000


def test_a_stata_file_from_pandas(tmp_path):
    days = pd.to_datetime(["2030-01-01", "1959-03-01"])
    frame = pd.DataFrame({"day": days, "month": days, "mass": np.float32([0.1, 7.3])})
    frame["job"] = pd.Categorical(["café", "farm"])
    dates = {"day": "td", "month": "tm"}
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, convert_dates=dates, version=114)
    assert sg.read_table(path).rows() == [
        (date(2030, 1, 1), 70 * 12, 0.1, "café"),
        (date(1959, 3, 1), -10, 7.3, "farm"),
    ]
    again = pd.read_stata(rewritten(path, tmp_path / "again.dta"))
    assert again["month"].tolist() == again["day"].tolist() == days.tolist()
    assert again["job"].tolist() == ["café", "farm"]


def test_sas_keeps_its_missing_value_codes_and_the_names_of_its_formats(tmp_path):
    frame = pd.DataFrame({"pay": [1.0, 16.0, *range(20, 140), None]})
    pyreadstat.write_xport(
        frame, path := tmp_path / "t.xpt", file_format_version=5, variable_format={"pay": "PAYF9."}
    )
    one, sixteen = (bytes([exponent, 0x10]) + bytes(6) for exponent in (0x41, 0x42))
    coded = path.read_bytes().replace(one, b"A" + bytes(7)).replace(sixteen, b"_" + bytes(7))
    path.write_bytes(coded)
    assert sg.read_table(path)["pay"].gather([0, 1, 2, -1]).to_list() == [".A", "._", "20", None]
    again = rewritten(path, tmp_path / "again.xpt")
    assert again.read_bytes()[-1040:] == coded[-1040:]
    assert pyreadstat.read_xport(again)[1].original_variable_types == {"pay": "PAYF"}


@pytest.mark.parametrize("extension", [*EXTENSIONS, ".sas7bdat", ".por"])
def test_a_damaged_file_is_refused(saved, extension):
    whole = io.BytesIO()
    if extension in EXTENSIONS:
        write_stream([pl.DataFrame({"x": np.arange(500) / 7})], whole, {}, extension=extension)
    for contents in (b"a,b\n1,2\n" * 200, whole.getvalue()[:-1001] or b"\0"):
        with pytest.raises(InputError, match="Cannot read"):
            sg.read_table(saved(contents, f"t{extension}"))
        with pytest.raises(InputError, match="Cannot read"):
            sg.read_table(saved(gzip.compress(contents), f"t{extension}.gz"))


def test_a_name_that_cannot_be_written_is_refused_before_the_spend(tmp_path, home):
    pyreadstat.write_sav(pd.DataFrame({"QQ1": range(50)}), path := tmp_path / "t.sav")
    path.write_bytes(path.read_bytes().replace(b"QQ1", b"@Q1"))
    with pytest.raises(InputError, match=r"@Q1.*rename"):
        sg.release(path, tmp_path / "out")
    assert not list(home.glob("*.sqlite"))


def test_the_missing_library_is_named(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"\[stats\]"):
        sg.read_table(saved("x", "t.dta"))


def test_related_tables_and_histories_keep_the_labels_of_public_values(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "real"
    folder.mkdir()
    town = np.append(5, rng.integers(1, 4, 599))
    visits = {"id": np.arange(600) // 3, "town": town, "ward": rng.integers(1, 3, 600)}
    visits["sex"] = visits["id"] % 2 + 1
    labels = {"town": TOWNS, "sex": {1: "Man", 2: "Woman", 3: "Nowhere"}}
    pyreadstat.write_dta(pd.DataFrame(visits), folder / "visits.dta", variable_value_labels=labels)
    people = pd.DataFrame({"id": range(200), "age": rng.integers(20, 60, 200)})
    pyreadstat.write_dta(people, folder / "people.dta")
    wards = {"ward": {1: "East", 2: "West"}}
    pyreadstat.write_dta(
        pd.DataFrame({"ward": [1, 2]}), folder / "wards.dta", variable_value_labels=wards
    )
    tables = {
        "people": {"key": "id"},
        "wards": {"key": "ward", "public": True},
        "visits": {"references": {"people": "id", "wards": "ward"}},
    }
    related = sg.fit(folder, spec={"tables": tables}, no_dp=True).related
    spec = {"generator": {"histories": True}}
    histories = sg.fit(folder / "visits.dta", spec=spec, unit="id", no_dp=True)

    def published(origin):
        return {n: [e.label for e in v.values] for n, v in origin.variables.items() if v.values}

    expected = {"town": ["Leeds", "York", "Hull"], "sex": ["Man", "Woman"]}
    assert published(related.tables["visits"].origin) == published(histories.origin) == expected
    assert published(related.public["wards"].origin) == {"ward": ["East", "West"]}


def test_a_stata_file_that_has_lost_only_its_labels_is_refused(tmp_path):
    path, towns = tmp_path / "t.dta", pl.DataFrame({"town": [1, 2, 1]})
    pyreadstat.write_dta(towns, path, variable_value_labels={"town": TOWNS})
    assert sg.read_table(path)["town"].to_list() == ["Leeds", "York", "Leeds"]
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(b"York")])
    with pytest.raises(InputError, match="cut short"):
        sg.read_table(path)
