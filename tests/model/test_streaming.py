import itertools
import threading
import time

import polars as pl
import pytest

from synthgate.errors import InputError
from synthgate.model.streaming import stream


def numbered(drawn):
    for number in itertools.count():
        drawn.append(number)
        yield pl.DataFrame({"n": range(100 * number, 100 * number + 100)})


def test_a_slow_reader_holds_the_producer_back_and_closing_stops_it():
    drawn, threads = [], threading.active_count()
    batches = stream(numbered(drawn), ahead=2)
    for read in range(1, 6):
        next(batches)
        time.sleep(0.02)
        assert len(drawn) <= read + 2
    batches.close()
    assert threading.active_count() == threads


def test_a_rate_is_never_exceeded_and_loses_no_row():
    start = time.monotonic()
    slices = list(stream(itertools.islice(numbered([]), 3), rate=1000))
    assert time.monotonic() - start >= 0.25
    assert pl.concat(slices)["n"].to_list() == list(range(300))


def test_an_error_in_the_producer_reaches_the_reader():
    def failing():
        yield pl.DataFrame({"n": [1]})
        raise InputError("no more keys")

    batches = stream(failing())
    assert next(batches).height == 1
    with pytest.raises(InputError, match="no more keys"):
        next(batches)


@pytest.mark.parametrize("rate", [0, -1, float("nan")])
def test_a_rate_must_be_positive(rate):
    with pytest.raises(InputError, match="rate"):
        stream([], rate=rate)
