"""The examples in the README and the docs run, and what the pages point to exists."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

import synthgate as sg
from synthgate.privacy.budget import SHARES
from synthgate.workflow.plan import plan_release
from synthgate.workflow.real_table import open_real
from tests.seeded_noise import seeded_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def pages_with(*languages, but=None):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize(
        "page", [p for p in pages if p != but], ids=lambda page: page.name
    )


@pages_with("python", "bash", but=TUTORIAL)
def test_examples_run(page, tmp_path, tmp_path_factory):
    """A page's Python runs first, and may write the files that its `bash` blocks then use."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = seeded_environment(tmp_path_factory.mktemp("site"), page.name) | {"PATH": path}
    for language, command in (("python", [sys.executable, "-c"]), ("bash", ["bash", "-ec"])):
        result = subprocess.run(
            [*command, "\n".join(blocks(page, language))],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr


def shows(output, line):
    """With any figures in place of the line's, and anything in place of a `…`."""
    text, wanted = (re.sub(r"\d[\d.,]*", "0", " ".join(each.split())) for each in (output, line))
    return re.search(".*".join(re.escape(part.strip()) for part in wanted.split("…")), text)


def test_the_tutorial_prints_what_it_shows(cli, monkeypatch):
    """Its blocks in order. Each `toml` block adds to the spec, which replaces that of `init`."""
    monkeypatch.setattr("synthgate.workflow.dry_run._MOST_RUNS", 1)  # The answer is clear.
    spec, statuses = "", []
    text = TUTORIAL.read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            Path("step.py").write_text(block, encoding="utf-8")
            runpy.run_path("step.py")
        elif language == "toml":
            spec += block
            Path("spec.toml").write_text(spec, encoding="utf-8")
        for step in block.split("$ synthgate ")[1:]:
            command, *shown = step.splitlines()
            words, _, file = command.partition(" > ")
            status, output, messages = cli(*shlex.split(words))
            statuses.append(status)
            if file:
                Path(file).write_text(output, encoding="utf-8")
            assert [line for line in shown if not shows(messages + output, line)] == [], output
    assert statuses == [0, 0, 1, 0, 0, 0, 0]


@pages_with("toml")
def test_specs_load(page):
    for text in blocks(page, "toml"):
        assert sg.load_spec(tomllib.loads(text)).model_fields_set


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize(("place", "epsilon"), [(0, 1), (1, 3), (2, 10)])
def test_the_rows_that_are_needed_agree_with_the_messages(place, epsilon):
    text = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| ([\d,]+) \| ([\d,]+) \| ([\d,]+) \|$", text, re.M)
    fewest, usual, *levels = (row[place] for row in rows)
    unset = dict.fromkeys(["delta", "unit", "max_rows", "drop", "seed", "scheduler"])
    for texts, level in zip([2, 10, 30], levels, strict=True):
        frame = pl.DataFrame({"x": [1.5, 2.5]} | {f"t{n}": ["a", "b"] for n in range(texts)})
        real = open_real(pl.concat([frame] * 50), None, epsilon=epsilon, no_dp=False, **unset)
        plan = plan_release(real, rows=None, model=None, synthetic=None, holdout=None)
        assert plan.proposed.rows_per_level == int(level)
        assert re.search(
            f"under about {fewest} rows .* from about {usual}\\.", plan.too_few_rows(1)
        )


def test_the_tables_of_the_budget_agree_with_its_plan():
    text, shown = (ROOT / "docs" / "privacy.md").read_text(encoding="utf-8"), {}
    for share, names in re.findall(r"^\|.*\|.*\| (.*) \| (`.*`) \|$", text, re.M):
        numbers = [float(n) / 100 for n in re.findall(r"([\d.]+)%", share)] or [int(share)]
        for name, number in zip(re.findall("`(.*?)`", names), numbers, strict=True):
            assert shown.setdefault(name, number) == number
    planned = vars(SHARES) | SHARES.gate
    in_words = {"held_out_units", "holdout_file", "thresholds", "w1_scale", "other_metric", "gate"}
    in_words |= {"analyses", "weighted_analysis"}
    assert shown == pytest.approx({name: planned[name] for name in planned.keys() - in_words})
