"""What the steward is shown of a table's structure, and that it can be acted on."""

import json
import tomllib
from pathlib import Path

import numpy as np
import polars as pl

import synthgate as sg

RULE = 'total = net + "<b>tax</b>"'


def orders(rows=12_000):
    rng = np.random.default_rng(0)
    net, tax = rng.integers(500, 9_000, rows), rng.integers(0, 4_000, rows)
    kind = rng.choice(["web", "shop"], rows)
    return pl.DataFrame({"kind": kind, "net": net, "<b>tax</b>": tax, "total": net + tax})


def offered(text):
    start = text.index("[rules]\nchecks")
    return tomllib.loads(text[start : text.index("\n]", start) + 2])


def test_a_release_lists_its_findings_in_the_summary_the_report_and_the_manifest(cli):
    orders().write_csv("real.csv")
    _, printed, _ = cli("release", "real.csv", "-o", "out")
    assert f"Found     {RULE}" in printed
    manifest = json.loads(Path("out/manifest.synth.json").read_text(encoding="utf-8"))
    found = {"rule": RULE, "columns": ["total", "net", "<b>tax</b>"], "share": 1, "is_check": True}
    assert found in manifest["engine"]["structure"]
    report = Path("out/report.html").read_text(encoding="utf-8")
    assert "total = net + &#34;&lt;b&gt;tax&lt;/b&gt;&#34;" in report


def test_init_offers_rules_that_a_spec_accepts_and_keeps_them_out_of_the_spec(cli):
    orders().write_csv("real.csv")
    _, spec, messages = cli("init", "real.csv")
    assert RULE in offered(messages)["rules"]["checks"]
    assert "total = " not in spec
    model = sg.fit("real.csv", spec=offered(messages), seed=0)
    assert RULE not in [each.rule for each in model.findings]
    rows = pl.concat(model.batches(500))
    assert rows["total"].equals(rows["net"] + rows["<b>tax</b>"])


def test_the_dry_run_offers_as_rules_only_what_every_row_obeys(cli):
    real = orders().with_columns(paid=pl.col("total") + 7 * (pl.int_range(pl.len()) % 50 == 0))
    real.write_csv("real.csv")
    _, printed, _ = cli("release", "real.csv", "-o", "out", "--dry-run")
    assert RULE in offered(printed)["rules"]["checks"]
    assert not [rule for rule in offered(printed)["rules"]["checks"] if "paid =" in rule]
    assert "(in 98.0% of rows)" in printed
