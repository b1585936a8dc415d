"""What a notebook needs: a release's rows, results as tables, a second run, and progress."""

import io
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from polars.testing import assert_frame_equal

import synthgate as sg
from synthgate import progress
from tests.related.tables import BANK, bank

MARKUP, RNG = "<img src=x>", np.random.default_rng(0)
REAL = pd.DataFrame(
    {MARKUP: pd.Categorical(RNG.choice(["a", "b"], 4_000)), "n": RNG.integers(5, size=4_000)}
)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    """With what a terminal showed meanwhile."""
    folder = tmp_path_factory.mktemp("notebook")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(progress, "_DELAY", 0)
        patch.setattr(sys, "stderr", screen := Terminal())
        return sg.release(REAL, folder / "out", home=folder / "home"), screen.getvalue()


def test_a_release_gives_its_signed_rows_as_the_kind_of_table_given(signed):
    release = signed[0]
    written = pd.read_parquet(release.folder / "synthetic.parquet")
    assert release.synthetic.dtypes.to_dict() == REAL.dtypes.to_dict()
    assert release.synthetic.to_dict("list") == written.to_dict("list")
    again = sg.read_release(release.folder, home=release.home)
    assert again.to_dict(as_series=False) == written.to_dict("list")


def test_related_tables_come_as_a_dictionary(tmp_path):
    release = sg.release(bank(2_000), tmp_path / "out", spec={"tables": BANK}, epsilon=8)
    tables, again = release.synthetic, sg.read_release(tmp_path / "out")
    assert [*tables] == [*again] == ["customers", "loans"]
    assert_frame_equal(tables["loans"], again["loans"])
    assert tables["loans"]["customer"].is_in(tables["customers"]["customer"].implode()).all()


def test_rows_that_are_not_the_signed_ones_are_not_given(signed, tmp_path):
    release = replace(signed[0], folder=shutil.copytree(signed[0].folder, tmp_path / "copy"))
    trace = release.manifest.trace.model_copy(update={"id": "0" * 16})
    with pytest.raises(sg.InputError, match="now holds another release"):
        _ = replace(
            release, manifest=release.manifest.model_copy(update={"trace": trace})
        ).synthetic
    REAL.to_parquet(release.folder / "synthetic.parquet")
    with pytest.raises(sg.NotVerifiedError, match="does not verify"):
        _ = release.synthetic


def test_a_second_run_spends_nothing_and_says_what_to_do(signed, tmp_path):
    release = signed[0]
    with pytest.raises(sg.InputError, match=r"synthgate\.read_release\(.*name a new folder"):
        sg.release(REAL, release.folder, home=tmp_path / "home")
    assert not (tmp_path / "home").exists()
    missed = sg.release(REAL, tmp_path / "out", spec={"tolerances": {"w1": 0.0}, "name": "b"})
    with pytest.raises(sg.NotVerifiedError, match="not signed"):
        _ = missed.synthetic
    with pytest.raises(sg.InputError, match=r"was not signed.*A dry run"):
        sg.release(REAL, tmp_path / "out")


def test_results_show_as_tables_with_users_text_escaped(signed, monkeypatch):
    monkeypatch.setattr("synthgate.workflow.dry_run._MOST_RUNS", 1)
    forecast = sg.release(REAL, spec={"name": MARKUP}, dry_run=True)
    for page in (forecast._repr_html_(), signed[0]._repr_html_().split("<iframe")[0]):
        assert '<td style="text-align:left">tv</td>' in page
        assert ("&lt;img src=x&gt;" in page, "<img" in page) == (True, False)
    assert "confidential" in forecast._repr_html_()


def test_a_terminal_sees_bars_that_are_erased_and_the_folder_has_none(signed):
    release, shown = signed
    assert "Drawing rows   0%|" in shown
    assert ("left" in shown, "\n" in shown, shown.split("\r")[-2].strip()) == (True, False, "")
    assert not any(b"Drawing rows" in each.read_bytes() for each in release.folder.iterdir())


def test_a_pipe_sees_no_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY", 0)
    assert list(progress.tracked("ab", "Reading rows", 2)) == ["a", "b"]
    assert tuple(capsys.readouterr()) == ("", "")
