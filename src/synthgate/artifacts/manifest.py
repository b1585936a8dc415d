"""`manifest.synth.json`. `python -m synthgate.artifacts.manifest` prints its JSON Schema."""

import json
from typing import Any, Literal

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from synthgate.artifacts.attestation import PAYLOAD_TYPE, PREDICATE_TYPE
from synthgate.artifacts.baseline import Baseline
from synthgate.artifacts.findings import Findings, Record
from synthgate.artifacts.rejudging import Rejudging
from synthgate.discovery.structure.relation import Finding
from synthgate.gate.evidence import RowBound
from synthgate.generators.interface import Objective
from synthgate.privacy.events import PrivacyEvent


class Trace(Record):
    id: str
    """Also on the ledger's entry for this run."""
    started: str
    attempt: int
    """Which release of this data set it is. Each attempt is one more chance of a false pass."""
    spec: dict[str, Any]
    """The settings that were given. A spec is public."""


class ColumnRecord(Record):
    name: str
    type: str | None
    not_modelled: str | None = None
    """Why it holds placeholders and is not gated."""
    pooled: float | None = None
    """The share of rows in levels too rare to publish."""
    hidden: float | None = None
    """The largest share of rows that may have rare values which the noise hid from the model."""
    is_empty: bool = False


class TableRecord(Record):
    name: str
    """Empty for a single table of histories."""
    rows: int
    key: tuple[str, ...] = ()
    references: dict[str, tuple[str, ...]] = {}
    parent: str | None = None
    """The private table among those whose rows its own belong to."""
    order: str | None = None
    is_public: bool = False
    """Whether it is the real table, copied as it is."""
    bound: RowBound | None = None
    """How many of each person's rows a private gate judged, and the share that this left out."""


class DatasetRecord(Record):
    name: str
    rows: int
    """Synthetic rows: of the root, if there are several tables."""
    columns: list[ColumnRecord]
    """Those of related tables are named `table.column`."""
    tables: list[TableRecord] = []
    """The root first. Empty if the rows were drawn and judged one by one."""
    dropped: list[str]
    units: dict[str, dict[str, str]]
    conversions: list[dict[str, Any]]
    formula_escape: str | None = None
    """What the data file puts before a text that a spreadsheet would otherwise run as a formula."""

    @property
    def root(self) -> str:
        """Empty unless there are related tables."""
        return self.tables[0].name if self.tables else ""

    @property
    def has_unordered_histories(self) -> bool:
        return [table.order for table in self.tables if not table.name] == [None]

    @property
    def public(self) -> list[str]:
        return [table.name for table in self.tables if table.is_public]


class Engine(Record):
    generator: str | None
    """`external` for another tool's table, and null if the run stopped before fitting."""
    theta_ref: str | None = None
    objective: Objective | None = None
    structure: list[Finding] = []
    """What the fit found in the real rows by itself, and made the synthetic rows obey."""
    repairs: dict[str, int] = {}
    rejections: dict[str, int] = {}
    n_eff_weights: float | None = None
    W_norm: float | None = None
    seeds: dict[str, int]
    """Of fitting, sampling and resampling. Privacy noise and the private split have none."""
    rng: str = "PCG64"
    versions: dict[str, str]


class Privacy(Record):
    epsilon: float
    """Of this folder, its model included. Infinite without differential privacy."""
    delta: float
    unit: str
    max_rows: int | None
    """Null if each unit is protected with all its rows."""
    eps_total: float
    """Of every run on this data set so far, for each `unit`. Infinite if one protected another."""
    eps_charged: float | None = None
    """The total ε over all units, which the cap binds, if that made `eps_total` infinite."""
    delta_total: float
    eps_cap: float
    delta_cap: float
    largest_epsilon: float | None = None
    """The most that one more release with this spec and δ could have had, just after this one."""
    rho: float | None = None
    """This folder's guarantee in zCDP, which holds outside a chance of `delta`."""
    rho_total: float | None = None
    """The same for `eps_total` and `delta_total`. Either is null if there is none."""
    accountant: str
    accountant_parameters: dict[str, float] = {}
    """Under zCDP, the total is `epsilon_outside` plus the ε of `rho` at `conversion_delta`."""
    cohort: str | None = None
    """The one that this run is charged to. None if it counts in all."""
    cohorts: int = 0
    """The totals are the worst cohort's, on the steward's word that nobody is in two."""
    runs_without_dp: int
    """Runs on this data set, this one included, that no ε bounds."""
    composition: str
    """How the events add up to `epsilon`."""
    events: list[PrivacyEvent]


class Sign(Record):
    signed: bool
    key_id: str | None
    algorithm: Literal["ed25519"] = "ed25519"
    payload_type: str = PAYLOAD_TYPE
    predicate_type: str = PREDICATE_TYPE


class Manifest(Findings):
    """A synthgate release."""

    version: Literal[1, 2] = 2
    """What version 2 added has a default, so that version 1 loads as it is."""
    trace: Trace
    dataset: DatasetRecord
    engine: Engine
    privacy: Privacy
    sign: Sign
    baseline: Baseline = {}
    """The method's panel fields, and the bins and the kernel: each a value, or a reason."""
    rejudged: Rejudging | None = None
    """Present if the policy was chosen after the result was seen."""


class _Schema(GenerateJsonSchema):
    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [{"type": "number"}, {"enum": ["Infinity", "-Infinity", "NaN"]}]}

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        # Only some versions of pydantic add a dataclass's docstring.
        return {k: v for k, v in super().dataclass_schema(schema).items() if k != "description"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def manifest_schema() -> dict[str, Any]:
    schema = Manifest.model_json_schema(schema_generator=_Schema)
    required = ["version", *schema["required"]]
    return {"$schema": _Schema.schema_dialect, **schema, "required": required}


if __name__ == "__main__":
    print(json.dumps(manifest_schema(), indent=1, ensure_ascii=False))
