"""Fitting a model straight from a frame, for the tests in this folder."""

import math

from synthgate.data.dataset import Dataset
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.schema import discover_schema
from synthgate.discovery.types.exact import parse_exactly
from synthgate.generators.structured import fit_with_structure
from synthgate.io.reading import open_table
from synthgate.model.fitting import fit_model
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec

GENERATORS = ("copula", "autoregressive", "marginal")


def curator_of(table, rho=math.inf):
    return Curator(
        Dataset.of(parse_exactly(open_table(table))), Account("training", rho, delta=1e-9)
    )


def fit_generator(kind, task, fixed=()):
    return fit_with_structure(
        kind.from_cells, discover_cells(task.curator, task.rows, task.rng), task, fixed
    )


def fit(table, kind="copula", *, seed=0, unit=None, curator=None, **spec):
    """The marginal generator gets a budget so large that its noise cannot fail a test."""
    source = parse_exactly(open_table(table))
    curator = curator or curator_of(source, 50.0 if kind == "marginal" else math.inf)
    spec = load_spec(spec).overridden("generator", kind=kind)
    spec, rows = spec.overridden("privacy", unit=unit), source.summarise(len)
    discovered = discover_schema(curator, spec, rows=rows, seed=seed)
    return fit_model(discovered, spec, rows=rows, seed=seed)
