"""TabularARGN with its default settings: TRAIN.csv SYNTHETIC.csv"""

import json
import sys
import tempfile
import time

import pandas as pd
from mostlyai.engine import TabularARGN

source, target = sys.argv[1:]
train = pd.read_csv(source)
with tempfile.TemporaryDirectory() as workspace:
    model = TabularARGN(workspace_dir=workspace, random_state=0)
    start = time.perf_counter()
    model.fit(train)
    fitted = time.perf_counter()
    synthetic = model.sample(len(train))
    sampled = time.perf_counter()
synthetic.to_csv(target, index=False)
print(json.dumps({"fit": fitted - start, "sample": sampled - fitted}))
