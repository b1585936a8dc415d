"""AIM at ε = 1 and δ = 1e-9, given the true levels and bounds: TRAIN.csv SYNTHETIC.csv"""

import json
import sys
import time

import pandas as pd
from dpmm.pipelines import AIMPipeline

source, target = sys.argv[1:]
train = pd.read_csv(source)
domain = {}
for name, values in train.items():
    if values.dtype.kind in "iuf":
        domain[name] = {"lower": values.min(), "upper": values.max()}
    else:
        train[name] = values.astype("category")
        domain[name] = {"categories": sorted(values.dropna().unique())}
model = AIMPipeline(epsilon=1.0, delta=1e-9, n_jobs=1)
start = time.perf_counter()
model.fit(train, domain)
fitted = time.perf_counter()
synthetic = model.generate(n_records=len(train))
sampled = time.perf_counter()
synthetic.to_csv(target, index=False)
print(json.dumps({"fit": fitted - start, "sample": sampled - fitted}))
