"""Compressed files, JSON arrays and Arrow's files, as other programs write them."""

import bz2
import json
import lzma
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from synthgate import read_table
from synthgate.errors import InputError
from synthgate.io import blocks, compression
from synthgate.io.formats import json_array
from synthgate.io.reading import open_table
from synthgate.io.writing import write_table

TABLE = pl.DataFrame({"n": range(3_000), "town": ["Århus", "a,\n]b", None] * 1_000})
PLAIN = TABLE.with_columns(pl.col("town").str.replace("\n", " "))


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


@pytest.mark.parametrize("suffix", [".bz2", ".xz", ".zip"])
def test_compressed_text_is_read_in_blocks_and_written_in_kind(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 10_000)
    PLAIN.to_pandas().to_csv(path := tmp_path / f"t.csv{suffix}", index=False)
    source = open_table(path)
    assert len(source.partitions) > 3
    assert source.origin.extension == f".csv{suffix}"
    assert_frame_equal(read_table(path), PLAIN)
    write_table([PLAIN[:9], PLAIN[9:]], output := tmp_path / f"o.csv{suffix}", {})
    assert pd.read_csv(output).equals(pd.read_csv(path))


def test_an_archive_takes_its_format_from_its_one_file(tmp_path):
    members = {"data/": "", "data/T.TSV": "a\tb\n1\t2\n", "__MACOSX/data/._T.TSV": "\0"}
    path = zipped(tmp_path / "download.zip", members)
    assert read_table(path).rows() == [(1, 2)]
    assert open_table(path).origin.extension == ".tsv.zip"


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.csv", "b.csv"], "holds 2 files"), ([], "holds 0"), (["a.xlsx"], "'a.xlsx' cannot")],
)
def test_other_archives_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_table(zipped(tmp_path / "t.zip", dict.fromkeys(names, "a\n1\n")))


@pytest.mark.parametrize(("suffix", "pack"), [(".bz2", bz2.compress), (".xz", lzma.compress)])
def test_a_cut_file_and_one_that_unpacks_too_far_are_refused(saved, monkeypatch, suffix, pack):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(saved(pack(PLAIN.write_csv().encode())[:-50], f"t.csv{suffix}"))
    monkeypatch.setattr(compression, "SMALL_UNPACKED_BYTES", 10_000)
    for extension in (".csv", ".json", ".dta"):
        with pytest.raises(InputError, match="over 500 times its size"):
            read_table(saved(pack(b"a" * 300_000), f"t{extension}{suffix}"))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read_and_written(saved, tmp_path, monkeypatch, indent):
    monkeypatch.setattr(json_array, "BLOCK_BYTES", 20_000)
    path = saved("\ufeff" + json.dumps(TABLE.to_dicts(), indent=indent), "t.json")
    assert len(open_table(path).partitions) > 3
    assert_frame_equal(read_table(path), TABLE)
    write_table([TABLE[:0], TABLE[:9], TABLE[9:]], output := tmp_path / "o.json", {})
    assert json.loads(output.read_bytes()) == TABLE.to_dicts()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": 2}', r"end its name in \.jsonl"),
        ('[{"a": 1},\n[2]]', "Expecting an object: line 2"),
        ('[{"a": 1}, {"a": 2}', "Expecting ','"),
        ('[{"a": 1}]\n[{"a": 2}]', "nothing more"),
        (" [ ]", "is empty"),
        ("[" * 100_000, "nests deeper"),
    ],
    ids=range(6),
)
def test_other_json_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text, "t.json"))


def test_arrow_files_and_streams(tmp_path):
    frame = TABLE.to_pandas().set_axis([7, 1, *range(9, 3_007)]).astype({"town": "category"})
    table = pa.Table.from_pandas(frame)
    for name, writer in (("t.feather", pa.ipc.new_file), ("t.arrow", pa.ipc.new_stream)):
        with writer(tmp_path / name, table.schema) as file:
            file.write_table(table)
        assert_frame_equal(read_table(tmp_path / name), TABLE)
    types = open_table(tmp_path / name).types
    write_table([TABLE[:1], TABLE[1:]], output := tmp_path / "o.feather", types)
    assert_frame_equal(pl.read_ipc(output), TABLE.cast({"town": pl.Categorical}))
    output.write_bytes(output.read_bytes()[:-20])
    with pytest.raises(InputError, match="as Arrow"):
        read_table(output)
