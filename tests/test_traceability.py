"""The traceability page covers the method, and names the functions that releases really call."""

import cProfile
import re
from pathlib import Path

import synthgate as sg
from tests.support import COPULA, OPEN, people

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "traceability.md").read_text(encoding="utf-8")
ROWS = [line.strip("| ").split(" | ") for line in PAGE.splitlines() if "::" in line]


def test_every_id_has_a_function_and_a_test_that_exist():
    counts = {
        "P402-": 10,
        "S402-": 10,
        "C40-20": 8,
        "I40-20": 6,
        "P40E-": 7,
        "S40E-": 9,
        "C40E-": 6,
    }
    ids = {f"{prefix}{n}" for prefix, last in counts.items() for n in range(1, last + 1)}
    assert ids <= {each for row in ROWS for each in row[0].split(", ")}
    for _, _, called, public, test in ROWS:
        assert hasattr(sg, public.strip("`")[3:]) if public != "–" else called != "–"
        file, name = test.strip("`").split("::")
        assert f"def {name}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")


def test_releases_call_every_function_that_the_page_says_they_do(tmp_path):
    clock = {"tau_mono": [0, 60, 120, 180], "ts": [5.0001, 65.0005, 125.0013, 185.0017]}
    time = {"clock": clock, "path": {"ell": [0, 100], "n_eff": 1.5, "c_ref": 3e8}}
    weighted = COPULA | {"reweight": {"totals": {"sex": {"F": 0.5, "M": 0.5}}}}
    units = {"columns": {"height": {"unit": "m", "synthetic_unit": "m"}}}
    real = people(3_000)
    with cProfile.Profile() as profile:
        sg.release(real, tmp_path / "private", spec={"time": time})
        sg.release(real, tmp_path / "open", spec=weighted, **OPEN)
        sg.release(real, tmp_path / "foreign", spec=units, synthetic=people(1_000, 1), **OPEN)
    package = Path(sg.__file__).parent
    called = {
        ".".join([*path.relative_to(package).with_suffix("").parts, entry.code.co_qualname])
        for entry in profile.getstats()
        if not isinstance(entry.code, str)
        and (path := Path(entry.code.co_filename)).is_relative_to(package)
    }
    named = {name for row in ROWS for name in re.findall("`(.*?)`", row[2])}
    assert len(named) > 30
    assert named - called == set()
