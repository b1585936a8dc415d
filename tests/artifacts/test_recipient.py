"""The pages for readers who are no specialists: the recipient and the privacy officer."""

import csv
import html
import json
import math
import re
import runpy
import shutil
import zipfile

import numpy as np
import polars as pl
import pytest
from scipy import stats

import synthgate as sg
from synthgate.analyses.results import AnalysisResult, Answer
from synthgate.artifacts.dictionary import Dictionary, Entry
from synthgate.artifacts.report import plain
from synthgate.artifacts.report.estimates import Drawn
from synthgate.artifacts.report.page import render
from synthgate.artifacts.signing import signing_key
from synthgate.cli.summary import print_release
from synthgate.privacy.attacker import best_guess
from synthgate.workflow.publishing import write_folder
from tests.support import COPULA, OPEN, people

MARKUP = "<img src=x>'\"\\"
DEATHS = AnalysisResult(
    f"deaths {MARKUP}",
    "The total of dead, by speed",
    (
        Answer("total", "speed = 1", "within", 1985.4, 0.1, 1985.3, 0.1, (1985.25, 1985.35),
               (1985.05, 1985.55), 0.3),
        *(Answer("total", f"speed = {n} {MARKUP}", "too small", 2.0) for n in range(2, 22)),
    ),
    (0.2, 0.5),
)  # fmt: skip


def text_of(page):
    body = page.partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", body)).split())


def read(folder, name):
    return (folder / name).read_text(encoding="utf-8")


def answer_of(code, folder):
    (folder / "example.py").write_text(code, encoding="utf-8")
    return runpy.run_path(folder / "example.py")["answer"]


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    base = tmp_path_factory.mktemp("private")
    real = people(6_000).with_columns(
        email=pl.format("person{}@example.org", pl.int_range(pl.len())),
        visits=pl.when(pl.int_range(pl.len()) % 4 > 0).then(pl.int_range(pl.len()) % 3),
    )
    real.rename({"height": MARKUP}).write_csv(base / "secret-name.csv")
    spec = {"name": "staff", "columns": {MARKUP: {"unit": "m"}}}
    release = sg.release(base / "secret-name.csv", base / "out", spec=spec, home=base / "home")
    assert release
    return release


def test_the_dictionary_describes_the_file(private):
    header = next(csv.reader(read(private.folder, "synthetic.csv").splitlines()))
    rows = pl.read_csv(private.folder / "synthetic.csv", new_columns=header)
    found = {c["name"]: c for c in json.loads(read(private.folder, "dictionary.json"))["columns"]}
    assert list(found) == rows.columns
    assert [float(end) for end in found[MARKUP]["range"]] == [
        rows[MARKUP].min(),
        rows[MARKUP].max(),
    ]
    assert found["grade"]["levels"] == rows["grade"].value_counts(sort=True)["grade"].to_list()
    assert found["visits"]["nulls"] == rows["visits"].null_count() / rows.height
    assert [name for name, column in found.items() if column["is_made_up"]] == ["email"]
    page = read(private.folder, "README.html")
    assert f"{MARKUP} number, in m" in text_of(page)
    assert "<img" not in page


def test_the_pages_example_runs_in_the_folder(private, tmp_path, monkeypatch):
    (code,) = re.findall('<pre id="example">(.*?)</pre>', read(private.folder, "README.html"), re.S)
    monkeypatch.chdir(private.folder)
    low, high = answer_of(html.unescape(code), tmp_path).interval
    assert 1.67 < low < high < 1.71


def test_a_table_of_text_gets_an_example_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    real = pl.DataFrame({"it's a": [MARKUP, MARKUP, MARKUP, "b"] * 100})
    sg.fit(real, "model.synthgate", spec=COPULA, **OPEN)
    facts = {"unit": None, "is_made_up": False, "nulls": 0, "distinct": 2}
    entry = Entry(name="it's a", type="text", levels=(MARKUP,), **facts)
    code = plain.example(Dictionary(rows=400, weights=None, columns=[entry]))
    assert answer_of(code, tmp_path).value == pytest.approx(0.75, abs=0.05)


def test_the_model_is_signed_and_says_no_more_of_its_origin_than_the_manifest(private, tmp_path):
    path, home = private.folder / "model.synthgate", private.folder.parent / "home"
    paid, manifest = sg.load_model(path).provenance, private.manifest
    assert (paid.dataset, paid.run) == (manifest.dataset.name, manifest.trace.id)
    assert set(paid.events) <= set(manifest.privacy.events)
    document = zipfile.ZipFile(path).read("model.json").decode()
    assert [word for word in ("secret-name", home.parent.name, "person1") if word in document] == []
    for name in (path.name, "README.html", "dictionary.json"):
        copy = shutil.copytree(private.folder, tmp_path / name)
        (copy / name).write_bytes(b"")
        assert sg.verify(copy, home=home).problems == (f"{name} was changed after signing.",)


def test_without_dp_there_is_no_model_and_no_promise(tmp_path):
    real = people(3_000).with_columns(w=pl.int_range(pl.len()) % 2 + 1)
    spec = COPULA | {"evaluation": {"weights": "w"}, "severity": {"C40-201": "warn"}}
    folder = sg.release(real, tmp_path / "out", spec=spec, **OPEN).folder
    assert sg.verify(folder)
    assert not (folder / "model.synthgate").exists()
    page = text_of(read(folder, "README.html"))
    for words in ("no privacy guarantee", "No model is", "Weight every estimate by the column w."):
        assert words in page
    first = text_of(read(folder, "report.html")).partition("The details")[0]
    assert "There is no privacy guarantee" in first
    assert "made easier" in first
    assert "times in 100" not in first
    assert not re.search(r"[CP]40|ρ", first)


def test_every_account_names_each_group_that_was_not_checked(private, tmp_path, cli, capsys):
    manifest = private.manifest.model_copy(update={"analyses": (DEATHS,)})
    names = ("synthetic.csv", "dictionary.json", "model.synthgate")
    folder = tmp_path / "out"
    write_folder(folder, manifest, [private.folder / name for name in names], signing_key())
    print_release(type(private)(**vars(private) | {"manifest": manifest}))
    pages = [read(folder, name) for name in ("report.html", "README.html")]
    groups = [answer.group for answer in DEATHS.answers[1:]]
    for text in (capsys.readouterr().out, cli("verify", folder)[1], *map(text_of, pages)):
        assert f"too few rows to check: {'; '.join(groups)}." in text
    assert sg.verify(folder).unchecked == {DEATHS.name: groups}
    for page in pages:
        assert "<img" not in page
        assert "noisy real 1,985.3 (1,985.05 to 1,985.55) synthetic 1,985.4 (" in text_of(page)


def test_marks_share_one_axis_and_survive_missing_figures():
    marks = Drawn(Answer("mean", None, "beyond", 14.0, None, 10.0, allowed=1.0)).marks
    # The axis runs from 9 to 14, between margins of 4%.
    assert marks == {"allowed": (4, 36.8), "real point": (22.4, 0), "synthetic point": (96, 0)}
    wide = (-math.inf, math.inf)
    odd = Drawn(Answer("x", None, "unsettled", 0.0, math.nan, math.inf, None, wide, wide, math.inf))
    assert (odd.marks, odd.span(wide)) == ({"synthetic point": (50, 0)}, "−∞ to ∞")
    close = Drawn(Answer("mean", None, "beyond", 0.0, None, 0.12342, allowed=0.12338))
    apart, allowed = map(float, re.findall(r"[\d.]+", close.difference))
    assert apart > allowed


def test_the_first_screen_is_plain_and_true(private):
    first = text_of(render(private.manifest)).partition("The details")[0]
    assert not re.search(r"[CPS]40|ρ|δ|≤|contract", first)
    assert "at most 63 times in 100" in first
    assert "at most 20.1 times as likely, apart from a chance of 1 in 1,000,000,000" in first
    privacy = private.manifest.privacy
    spent = sum(event.rho + event.epsilon**2 / 2 for event in privacy.events)
    assert spent <= privacy.rho * (1 + 1e-9)
    assert privacy.rho == privacy.rho_total == pytest.approx(0.119, abs=0.001)


def test_the_total_counts_every_run_and_admits_what_it_cannot_bound(private, tmp_path, home):
    shutil.copytree(private.folder.parent / "home", home)
    sg.Ledger().spend("staff", [], 0.5, 0, "external", unit="row")
    privacy = sg.rejudge(private.folder, tmp_path / "new", spec={}).manifest.privacy
    assert privacy.rho_total == pytest.approx(privacy.rho + 0.5**2 / 2)
    dataset = private.manifest.dataset
    said = " ".join(plain.guarantee(privacy, dataset))
    assert re.findall(r"at most (\d+) times", said) == ["63", "68"]
    other = privacy.model_copy(update={"eps_total": math.inf, "runs_without_dp": 1})
    assert "no such limit" in plain.guarantee(other, dataset)[-2]
    assert "None of these limits holds" in plain.guarantee(other, dataset)[-1]
    weak = privacy.model_copy(update={"epsilon": 1_000, "rho": 800})
    assert "up to every time" in plain.guarantee(weak, dataset)[1]


@pytest.mark.parametrize("rho", [0.01, 0.119, 0.5, 3.0])
def test_no_mechanism_of_that_rho_lets_an_attacker_do_better(rho):
    """Any attack is a yes or a no, so it is enough to search all pairs of chances of a yes."""
    chances = np.linspace(0.002, 0.998, 499)
    p, q = np.meshgrid(chances, chances)
    allowed = np.ones(p.shape, bool)
    for order in 1 + np.geomspace(1e-3, 30, 25):
        moment = p * (p / q) ** (order - 1) + (1 - p) * ((1 - p) / (1 - q)) ** (order - 1)
        holds = np.log(moment) / (order - 1) <= rho * order
        allowed &= holds & holds.T
    best, bound = (1 + (p - q)[allowed].max()) / 2, best_guess(math.inf, 0, rho)
    gaussian = stats.norm.cdf(math.sqrt(rho / 2))
    assert gaussian < best <= bound < best + (0.02 if rho < 1 else 0.05)


def test_without_rho_the_bound_is_that_of_randomised_response():
    assert best_guess(3, 0) == pytest.approx(math.exp(3) / (1 + math.exp(3)))
