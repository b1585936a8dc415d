import pytest

from synthgate.errors import InputError
from synthgate.io.feed import open_feed


@pytest.mark.parametrize("name", ["rows.parquet", "rows.XLSX", "rows.csv.gz"])
def test_a_format_without_lines_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"\0")
    with pytest.raises(InputError, match="CSV or JSON Lines"), open_feed(tmp_path / name):
        pass
