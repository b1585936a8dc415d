"""SDMetrics' quality report on two saved tables: REAL SYNTHETIC"""

import json
import statistics
import sys
import time
import warnings

import pandas as pd
from sdmetrics.reports.single_table import QualityReport

warnings.simplefilter("ignore")
real, synthetic = map(pd.read_csv, sys.argv[1:])
kinds = {n: "numerical" if t.kind in "iuf" else "categorical" for n, t in real.dtypes.items()}
metadata = {"columns": {name: {"sdtype": kind} for name, kind in kinds.items()}}
times = []
for _ in range(3):
    start = time.perf_counter()
    report = QualityReport()
    report.generate(real, synthetic, metadata, verbose=False)
    times.append(time.perf_counter() - start)
print(json.dumps({"seconds": statistics.median(times), "score": report.get_score()}))
