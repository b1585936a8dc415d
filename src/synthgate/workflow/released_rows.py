"""The synthetic rows of a release folder, as frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synthgate.artifacts.manifest import Manifest
from synthgate.artifacts.verification import verify
from synthgate.column_names import with_given_names
from synthgate.data.source import Origin
from synthgate.data.types import Types
from synthgate.errors import InputError, NotVerifiedError
from synthgate.io.output_frames import to_input_form
from synthgate.io.reading import read_back
from synthgate.spec import load_spec
from synthgate.storage import PathLike, writing_to
from synthgate.storage.home import ATTESTATION_FILE, DATA_STEM, MANIFEST_FILE, REPORT_FILE
from synthgate.storage.outputs import resolve_output
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.load import tables_in

Forms = Mapping[str, tuple[Types, Origin]]
"""By table, how it was given, if they all were given in memory. One table has no name."""


def read_release(
    folder: PathLike, key: PathLike | None = None, *, home: PathLike | None = None
) -> Any:
    """Verify a release and give its rows: a Polars frame, or for related tables a dictionary.

    `key` is as for `verify`. Nothing is spent.
    """
    return released_rows(Path(folder), key, home, {})


def released_rows(
    folder: Path, key: PathLike | None, home: PathLike | None, forms: Forms, run: str | None = None
) -> Any:
    """`run` is the one that the folder must still hold."""
    if not (found := verify(folder, key, home=home)):
        problems = " ".join(found.problems)
        raise NotVerifiedError(f"{folder} does not verify, so no rows were read. {problems}")
    manifest = Manifest.model_validate_json((folder / MANIFEST_FILE).read_bytes())
    if run not in (None, manifest.trace.id):
        raise InputError(f"{folder} now holds another release; `read_release` gives its rows.")
    tables = {name: _as_given(folder, name, *form) for name, form in forms.items()} or {
        each.name: with_given_names(each.rows.collect())
        for each in tables_in(folder, found.files, manifest)
    }
    return tables if load_spec(manifest.trace.spec).tables else next(iter(tables.values()))


def forms_of(candidate: Candidate | None, origin: Origin) -> Forms:
    """`origin` is the real table's, if there is only one."""
    if candidate is None:
        return {}
    forms: Forms = {"": (candidate.table.types, origin)}
    if related := candidate.model and candidate.model.related:
        forms = {name: (each.types, each.origin) for name, each in related.outputs.items()}
    return {} if any(each.kind == "file" for _, each in forms.values()) else forms


def _as_given(folder: Path, name: str, types: Types, origin: Origin) -> Any:
    stem = f"{DATA_STEM}/{name}" if name else DATA_STEM
    rows = read_back(folder / f"{stem}{origin.extension}", types, origin)
    return to_input_form(rows.collect(), types, origin)


def refuse_repeat(output: PathLike) -> None:
    """Say what to do when a command or a notebook's cell is run a second time."""
    with writing_to(output):
        folder = resolve_output(output)
        if not (folder / MANIFEST_FILE).is_file():
            return
        is_signed = (folder / ATTESTATION_FILE).is_file()
    free = (
        f"a signed release. Use it as it is: in Python, synthgate.read_release({str(output)!r}) "
        "gives its rows"
        if is_signed
        else f"a release that was not signed, and its {REPORT_FILE} says why. A dry run shows what "
        "would pass"
    )
    raise InputError(
        f"{output} already exists: it holds {free}, and spends nothing. To release again, which "
        "is charged to the ledger again, name a new folder."
    )
