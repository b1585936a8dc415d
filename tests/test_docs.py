"""The examples in the README and the docs run, and what the pages point to exists."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import synthgate as sg
from synthgate.privacy.budget import SHARES
from tests.seeded_noise import seeded_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def pages_with(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python", "bash")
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


@pages_with("toml")
def test_specs_load(page):
    for text in blocks(page, "toml"):
        assert sg.load_spec(tomllib.loads(text)).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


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
