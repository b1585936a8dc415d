"""Fitting a model straight from a frame, for the tests in this folder."""

import math

from synthgate.generators.fitting import fit_model
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from synthgate.tables.reading import open_table
from synthgate.tables.settling import settled

GENERATORS = ("copula", "autoregressive", "marginal")


def curator_of(table, rho=math.inf):
    return Curator(settled(open_table(table)), Account("training", rho, delta=1e-9))


def fit(table, kind="copula", *, seed=0, unit=None, curator=None, **spec):
    """The marginal generator gets a budget so large that its noise cannot fail a test."""
    source = settled(open_table(table))
    curator = curator or curator_of(source, 50.0 if kind == "marginal" else math.inf)
    spec = load_spec(spec).overridden("generator", kind=kind)
    rows = source.summarise(len)
    return fit_model(
        curator, source.types, spec, rows=rows, seed=seed, origin=source.origin, unit_column=unit
    )
