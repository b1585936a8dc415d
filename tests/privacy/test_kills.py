import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from synthgate.ledger.ledger import Ledger
from synthgate.storage import check_folder

# Each step is killed in a fork of one interpreter, which saves importing everything each time.
KILLER = """
import os, pkgutil, signal, sys
import synthgate.workflow.release as flow

def die(*arguments, **options):
    signal.raise_signal(signal.SIGKILL)

for number, step in enumerate(sys.argv[1:]):
    if os.fork():
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        continue
    owner, name = step.rsplit(".", 1)
    setattr(pkgutil.resolve_name(owner), name, die)
    loose = {"tv": 1, "pair_tv": 1, "mmd": 2, "impossible": 1, "ties": 9, "covg": 0}
    spec = {"tolerances": loose}
    flow.release("real.csv", f"out{number}", spec=spec, rows=200, home=f"home{number}")
    os._exit(0)
"""
STEPS = {
    "while the spend is written": "synthgate.ledger.file._row",
    "at the first noise": "synthgate.privacy.noise.add_laplace",
    "while fitting": "synthgate.privacy.noise.add_gaussian",
    "while drawing": "synthgate.workflow.candidate.write_table",
    "at the gate": "synthgate.workflow.pipeline.noisy_results",
    "before signing": "synthgate.workflow.publishing.attest",
    "before the folder is named": "pathlib.Path.rename",
    "after it is named": "synthgate.ledger.ledger.Ledger.conclude",
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_release_killed_at_any_step_is_paid_for_and_whole_or_absent(tmp_path):
    rng = np.random.default_rng(0)
    pl.DataFrame(rng.choice(["a", "b"], (3_000, 2)), ["x", "y"]).write_csv(tmp_path / "real.csv")
    statuses = subprocess.check_output(
        [sys.executable, "-c", KILLER, *STEPS.values()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        text=True,
    )
    assert statuses.split() == [str(-signal.SIGKILL)] * len(STEPS)
    spent = [
        Ledger(tmp_path / f"home{n}").standing(None, "xy").eps_total for n in range(len(STEPS))
    ]
    assert spent == [0] + [3] * (len(STEPS) - 1)
    (folder,) = tmp_path.glob("out*")
    assert folder.name == f"out{len(STEPS) - 1}"
    assert len(list(folder.iterdir())) == 7
    # Each run removed what the one before it had left.
    assert not list(tmp_path.glob(".*"))


STOPPED = """
import os, signal, sys
from pathlib import Path
from synthgate.cli.main import main
from synthgate.storage import atomic_file, atomic_folder, scratch_folder

def work(*arguments, **options):
    with scratch_folder() as scratch, atomic_file("new/file") as file, atomic_folder(".") as draft:
        for path in (scratch / "rows", file, draft / "rows"):
            path.write_text("ungated")
        signal.raise_signal(number)

number, way = int(sys.argv[1]), sys.argv[2]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_IGN if way == "nohup" else signal.SIG_DFL)
if way == "command":
    import synthgate.cli.commands
    synthgate.cli.commands.run_key = work
    sys.exit(main(["key"]))
work()
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
"""


def stopped(folder, number, way):
    command = [sys.executable, "-c", STOPPED, str(int(number)), way]
    environment = os.environ | {"TMPDIR": str(folder)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode


@pytest.mark.parametrize("way", ["command", "python"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_ends_the_run_and_leaves_nothing(tmp_path, number, way):
    status = 130 if (number, way) == (signal.SIGINT, "command") else -number
    assert (stopped(tmp_path, number, way), list(tmp_path.iterdir())) == (status, [])


def test_a_signal_that_the_program_ignores_stays_ignored(tmp_path):
    assert stopped(tmp_path, signal.SIGHUP, "nohup") == 0
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "new", "rows"]


def test_what_a_kill_leaves_is_private_and_does_not_block_the_next_run(tmp_path):
    (folder := tmp_path / "out").mkdir()
    assert stopped(folder, signal.SIGKILL, "python") == -signal.SIGKILL
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o700] * 3
    check_folder(folder)
    assert list(folder.iterdir()) == []
