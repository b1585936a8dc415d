"""A file format is one module and one line, and all that is known of it comes from there."""

import io
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import synthgate
from synthgate.column_names import safe_name, with_given_names
from synthgate.data.source import Origin
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.io.output_frames import to_input_form
from synthgate.io.reading import open_table, read_back
from synthgate.io.registry import formats
from synthgate.io.stream_layout import layout_of
from synthgate.io.writing import write_stream, write_table
from synthgate.spec.sections import InputSpec

ARROW_IPC = """
import polars as pl

from synthgate.data.source import Source
from synthgate.io.frames import stored_types
from synthgate.io.registry import FileFormat


def read(path, options):
    frame = pl.read_ipc(path)
    return Source.of(frame, stored_types(frame.schema, options.dropped))


def write(batches, stream, settings):
    frames = (pl.DataFrame({each.name: each.values for each in batch}) for batch in batches)
    pl.concat(frames).write_ipc(stream)


FORMAT = FileFormat(extensions=(".own",), read=read, write=write, max_rows=500)
"""
COMMANDS = """
from synthgate.cli.main import main

for words in [
    "fit real.own -o model --no-dp --spec spec.toml",
    "sample model -o sample.own --rows 500",
    "sample model -o long.own --rows 501",
    "sample model -o sample.docx",
    "fit real.docx -o other --no-dp",
]:
    print("status", int(main(words.split())))
"""
ODD = pl.DataFrame({"*": ["=1+1", "b", None], "^a$": [1, None, 3], "2030": [0.5, 1.25, 2.0]})


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_a_new_format_is_one_file_and_one_line(tmp_path):
    package = shutil.copytree(Path(synthgate.__file__).parent, tmp_path / "src/synthgate")
    (package / "io/formats/arrow_ipc.py").write_text(ARROW_IPC)
    registry, start = package / "io/registry.py", "_MODULES = (\n"
    line = '    "synthgate.io.formats.arrow_ipc",\n'
    registry.write_text(registry.read_text().replace(start, start + line))
    real = pl.DataFrame({"*": ["a", "b"] * 200, "age": np.arange(400, dtype=np.int16) % 7})
    real.write_ipc(tmp_path / "real.own")
    (tmp_path / "real.docx").write_text("words")
    (tmp_path / "spec.toml").write_text('[generator]\nkind = "copula"\n')

    done = python(COMMANDS, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(package.parent)})
    statuses = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["0", "0", "2", "2", "2"], done.stderr
    sample = pl.read_ipc(tmp_path / "sample.own")
    assert (sample.schema, sample.height) == (real.schema, 500)
    assert set(sample.to_series()) == {"a", "b"}
    too_long, unwritable, unreadable = done.stderr.splitlines()[-3:]
    assert "at most 500 rows" in too_long
    assert not (tmp_path / "long.own").exists()
    assert ".own" in unwritable
    assert ".own" in unreadable


def test_listing_the_formats_imports_none_of_their_libraries():
    code = "import sys, synthgate.io.reading as r; r.formats(); print(*sys.modules)"
    loaded = set(python(code).stdout.split())
    assert "synthgate.io.formats.parquet" in loaded
    assert not loaded & {
        "pyarrow",
        "pandas",
        "python_calamine",
        "xlsxwriter",
        "pyreadstat",
        "distributed",
    }


@pytest.mark.parametrize(
    "extension", [e for e in formats(writable=True) if not e.startswith((".dta", ".sav", ".xpt"))]
)
def test_every_format_reads_back_what_it_wrote(tmp_path, extension):
    types = {safe_name(name): type_of(dtype) for name, dtype in ODD.schema.items()}
    origin = Origin("file", ".csv", ";")
    write_table([ODD[:1], ODD[1:]], path := tmp_path / f"t{extension}", types, origin)
    assert with_given_names(read_back(path, types, origin).collect()).equals(ODD)


def test_the_row_limit_counts_all_frames(monkeypatch):
    known = formats(writable=True)
    monkeypatch.setitem(known, ".csv", replace(known[".csv"], max_rows=5))
    write_stream([ODD, ODD[:2]], io.BytesIO(), {})
    with pytest.raises(InputError, match="at most 5 rows"):
        write_stream([ODD, ODD], io.BytesIO(), {})


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"*": pd.Categorical(["a", "b"]), "^a$": pd.array([1, 2], "Int8")}),
        np.array([("a", 1), ("b", 2)], dtype=[("*", object), ("^a$", "i1")]),
    ],
    ids=["pandas", "numpy"],
)
def test_a_name_like_a_pattern_keeps_its_stored_type(table):
    source = open_table(table)
    assert list(source.origin.dtypes) == source.names
    types = {name: stored or type_of(pl.String()) for name, stored in source.types.items()}
    back = to_input_form(source.collect(), types, source.origin)
    assert [back[name].dtype for name in ("*", "^a$")] == [table[n].dtype for n in ("*", "^a$")]


@pytest.mark.parametrize("lines", [["b,*", "1,2"], ['{"b": 1, "*": 2}']], ids=["csv", "json"])
def test_a_stream_may_have_a_name_like_a_pattern(lines):
    layout, above = layout_of(pl.Series(lines), [safe_name("*")], InputSpec(), "the stream")
    cells, *_ = layout.cells(pl.Series(lines[above:]))
    assert cells.to_dict(as_series=False) == {safe_name("*"): ["2"]}
    assert list(layout.places) == ["*"]
