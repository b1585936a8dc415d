"""The risk that each disclosure test accepts by default, and what to do when it is passed."""

# Round numbers that fresh rows meet from about 2,000 real rows up: see benchmarks/disclosure.py.
TOLERANCES = {
    "exact_copies": 0.0025,
    "near_copies": 0.01,
    "membership_inference": 0.10,
    "singling_out": 0.10,
    "linkability": 0.10,
    "attribute_inference": 0.10,
}

ATTACKS = ("membership_inference", "singling_out", "linkability", "attribute_inference")

WIDEST = dict.fromkeys(TOLERANCES, 0.25) | {
    test: TOLERANCES[test] for test in ("exact_copies", "near_copies")
}
"""The loosest that a spec may ask for. A small table needs room for the attacks' intervals."""

_REFIT = "Refit with differential privacy, or with a generator that follows its rows less closely"
REMEDIES = {
    "exact_copies": f"Replace any copied identifiers with fresh values. For copied rows: {_REFIT}.",
    "near_copies": f"Adding noise to real rows does not hide them. {_REFIT}.",
    "membership_inference": f"{_REFIT}.",
    "singling_out": f"{_REFIT}, or round or drop the most detailed columns.",
    "linkability": f"{_REFIT}, or round or drop the most detailed columns.",
    "attribute_inference": f"{_REFIT}, or drop the column that is inferred.",
}
