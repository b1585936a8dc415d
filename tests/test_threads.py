import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from synthgate.threads import in_parallel, one_ahead


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_items_that_are_made_ahead_come_in_order_with_blas_on_one_thread_throughout():
    """BLAS sums in another order on more threads, so their number must not hang on timing."""
    items = (in_parallel(abs, [-number, number]) for number in range(5))
    with threadpool_limits(2, "blas"):
        with one_ahead(items) as ahead:
            seen = [(item, blas_threads()) for item in ahead]
        assert blas_threads() == {2}
    assert seen == [([number, number], {1}) for number in range(5)]


def test_an_error_in_making_an_item_reaches_the_caller():
    with one_ahead(1 / number for number in (1, 0, 2)) as ahead:
        assert next(ahead) == 1
        with pytest.raises(ZeroDivisionError):
            next(ahead)


def test_an_interrupted_caller_leaves_no_thread_making_items():
    makers = []

    def items():
        while True:
            makers.append(threading.current_thread())
            yield len(makers)

    with pytest.raises(KeyboardInterrupt), one_ahead(items()) as ahead:  # noqa: PT012
        next(ahead)
        raise KeyboardInterrupt
    assert len(makers) <= 2
    assert not makers[0].is_alive()
