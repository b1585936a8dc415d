"""A commented spec to start from. A spec is public, so it takes only names and stored types."""

from synthgate.column_names import given_name
from synthgate.data.types import ColumnType
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.io.reading import TableLike, open_table
from synthgate.spec import Spec
from synthgate.spec.document import toml_value
from synthgate.spec.policy import Tolerances
from synthgate.spec.sections import PrivacySpec

_OPENING = """\
# Everything in this file counts as public. Take levels and bounds from a codebook or from
# common knowledge, never from the rows. Remove the # from a line to use it.
version = 2
# name = "customers"    # the data set's name in the privacy ledger
# drop = []             # columns to leave out

[privacy]
# epsilon = {privacy.epsilon:g}
# delta = {privacy.delta:g}
{unit}

[tolerances]
# tv = {limits.tv:g}         # worst column: the share of rows in the wrong bin or level
# w1 = {limits.w1:g}        # worst ordered column: the mean shift, in standard deviations
# pair_tv = {limits.pair_tv:g}    # worst pair of columns
# mmd = {limits.mmd:g}       # all columns together
# impossible = {limits.impossible:g}  # worst share of rows that lie where real rows hardly do
# ties = {limits.ties:g}       # largest change in a correlation
# covg = {limits.covg:g}       # least share of real rows whose level or bin is reached

[structure]
# find = true           # sums, orders, lookups and grids are found in the rows, and kept
# off = []              # findings to leave alone, or columns that none may involve

[rules]
# checks = ["start <= end"]

# [[analyses]]          # what the recipient will ask: it steers the rows, and is checked
# name = "pay"
# formula = "log(pay) ~ age + sex"    # or mean, share or total, each with an optional by
"""
_ROW_UNIT = '# unit = "row"          # or the column that identifies a person'
_COLUMN_UNIT = """\
unit = {name}    # its name marks a person or account; write "row" if no one has two rows
# max_rows = 5          # rows kept for each; the noise grows in proportion"""


def starter_spec(real: TableLike, spec: Spec) -> str:
    # Opened as for a private run, where no cell can be mistaken for a column's name.
    types = open_table(real, spec, strict=True).types
    person = next((name for name in types if hint_of(name).of == "person"), None)
    unit = _ROW_UNIT if person is None else _COLUMN_UNIT.format(name=toml_value(person))
    sections = [_OPENING.format(privacy=PrivacySpec(), limits=Tolerances(), unit=unit)]
    if reading := spec.input.model_dump(exclude_defaults=True):
        settings = "".join(f"{key} = {toml_value(value)}\n" for key, value in reading.items())
        sections.append(f"[input]\n{settings}")
    sections += [_column(name, stored) for name, stored in types.items()]
    return given_name("\n".join(sections))


def _column(name: str, stored: ColumnType | None) -> str:
    lines = [f"[columns.{toml_value(name)}]"]
    if stored is None:
        lines.append(
            '# type = "text"         # or integer, float, decimal, boolean, date, datetime'
        )
    else:
        lines.append(f"# Stored as {stored.kind}.")
    if (kind := hint_of(name).kind) and (stored is None or stored.kind in ("text", "integer")):
        lines.append(f'# placeholder = "{kind}"  # made-up values, or false to model it')
    if stored is None or stored.kind == "text":
        lines.append('# levels = ["a", "b"]   # rare levels are pooled unless they are declared')
    if stored is None or stored.is_ordered:
        is_dated = stored is not None and stored.kind in ("date", "datetime")
        lines.append("# bounds = [2000-01-01, 2030-12-31]" if is_dated else "# bounds = [0, 100]")
    return "\n".join(lines) + "\n"
