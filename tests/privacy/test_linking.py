"""Whose each row of related tables is."""

import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.layout import Layout
from synthgate.data.source import Source
from synthgate.privacy.linking import linked
from synthgate.privacy.units import Coins
from synthgate.spec import Spec
from tests.related.tables import BANK


def test_a_row_with_no_owner_is_not_given_to_the_person_whose_key_equals_its_own():
    frames = {
        "customers": pl.DataFrame({"customer": [1, 2]}),
        "loans": pl.DataFrame({"loan": [1, 2], "customer": [2, None]}),
    }
    sources = {name: Source.of(each, dict.fromkeys(each.columns)) for name, each in frames.items()}
    layout = Layout.of(Spec.model_validate({"tables": BANK}).tables)
    found = linked(layout, sources, Coins.seeded(0)).private.sources
    people, loans = (found[name].collect() for name in frames)
    assert dict(loans.select("loan", pl.col(UNIT).is_in(people[UNIT].implode())).rows()) == {
        1: True,
        2: False,
    }
