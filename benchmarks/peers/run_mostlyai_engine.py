"""TabularARGN with its default settings.

For one table: TRAIN.csv SYNTHETIC.csv. For parents and children: REAL/ SYNTHETIC/ KEY ORDER.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from mostlyai.engine import TabularARGN

MINUTES = 15
"""The longest that one table of children is trained for."""


def fitted(table, **options):
    model = TabularARGN(workspace_dir=tempfile.mkdtemp(dir=scratch), random_state=0, **options)
    start = time.perf_counter()
    model.fit(table)
    times["fit"] += time.perf_counter() - start
    return model


def drawn(model, *count, **options):
    start = time.perf_counter()
    rows = model.sample(*count, **options)
    times["sample"] += time.perf_counter() - start
    return rows


def one_table(source, target):
    train = pd.read_csv(source)
    drawn(fitted(train), len(train)).to_csv(target, index=False)


def related(source, target, key, order):
    parents, children = (
        pd.read_parquet(Path(source, f"{n}.parquet")) for n in ("parents", "children")
    )
    made = parents[[key]]
    if parents.shape[1] > 1:
        own = drawn(fitted(parents.drop(columns=key)), len(parents))
        made = pd.concat([made, own], axis=1)
    model = fitted(
        children.sort_values([key, order], kind="stable"),
        tgt_context_key=key,
        ctx_data=parents,
        ctx_primary_key=key,
        max_training_time=MINUTES,
    )
    Path(target).mkdir()
    made.to_parquet(Path(target, "parents.parquet"))
    drawn(model, ctx_data=made).to_parquet(Path(target, "children.parquet"))


times = {"fit": 0.0, "sample": 0.0}
with tempfile.TemporaryDirectory() as scratch:
    (related if sys.argv[3:] else one_table)(*sys.argv[1:])
print(json.dumps(times))
