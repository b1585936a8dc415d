"""Anonymeter's three attacks on saved tables: FOLDER SECRET LEFT RIGHT ATTACKS SYNTHETIC..."""

import json
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from anonymeter.evaluators import InferenceEvaluator, LinkabilityEvaluator, SinglingOutEvaluator

warnings.simplefilter("ignore")
folder, secret, left, right, attacks, *names = sys.argv[1:]
train, holdout = (pd.read_csv(Path(folder, f"{side}.csv")) for side in ("train", "holdout"))
halves, known = (left.split(","), right.split(",")), [c for c in train if c != secret]
ATTACKS = {
    "singling_out": lambda **given: SinglingOutEvaluator(**given, seed=0).evaluate("multivariate"),
    "linkability": lambda **given: LinkabilityEvaluator(**given, aux_cols=halves).evaluate(1),
    "attribute_inference": lambda **given: InferenceEvaluator(
        **given, aux_cols=known, secret=secret, regression=False
    ).evaluate(n_jobs=1),
}

# Compiles its neighbour search, which is then not timed.
ATTACKS["linkability"](ori=train, syn=train, control=holdout, n_attacks=10)
results = {}
for name in names:
    synthetic = pd.read_csv(Path(folder, f"{name}.csv"))
    results[name] = {}
    for attack, evaluate in ATTACKS.items():
        start = time.perf_counter()
        risk = evaluate(ori=train, syn=synthetic, control=holdout, n_attacks=int(attacks)).risk()
        results[name][attack] = {"seconds": time.perf_counter() - start, "interval": list(risk.ci)}
print(json.dumps(results))
