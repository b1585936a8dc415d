"""mostlyai-qa's HTML report on two saved tables, timed without its imports: REAL SYNTHETIC HTML"""

import json
import sys
import time

import pandas as pd
from mostlyai import qa

start = time.perf_counter()
real, synthetic = map(pd.read_csv, sys.argv[1:3])
qa.report(syn_tgt_data=synthetic, trn_tgt_data=real, report_path=sys.argv[3])
print("\n" + json.dumps({"seconds": time.perf_counter() - start}))
