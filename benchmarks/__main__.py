"""Every benchmark in turn, each in a process of its own. Name some to run only those."""

import subprocess
import sys
import time

TIMED = (
    "release",
    "scale",
    "tables",
    "fidelity",
    "generators --tables adult AER/CPS1988 stevedata/gss_wages",
    "sampling",
    "bootstrap",
    "related",
    "timing",
)
# With their own defaults, these would take many hours.
SIMULATED = (
    "coverage --trials 100 --bootstrap-trials 0",
    "fault_coverage --trials 10",
    "faults --trials 5",
    "link_faults --trials 5",
    "structure --runs 20",
    "verdicts",
    "verdicts --no-dp",
    "advice --runs 1",
    "analyses --runs 2",
    "weights --runs 1",
    "pipeline 10",
    "inference 30",
    "audit --runs 20 --fault-runs 20",
    "disclosure --trials 20",
)

failed = []
for line in (*TIMED, *SIMULATED):
    name, *options = line.split()
    if name in (sys.argv[1:] or [name]):
        print(f"## {line}\n", flush=True)
        start = time.perf_counter()
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode:
            failed.append(name)
        print(f"That took {time.perf_counter() - start:.0f} s.\n", flush=True)
sys.exit(f"Did not finish: {', '.join(failed)}" if failed else 0)
