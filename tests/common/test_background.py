import threading

import pytest

from inbounds_common.background import in_background


def test_the_work_is_stopped_and_waited_for_even_if_the_block_fails():
    ended = []
    with pytest.raises(KeyError), in_background("test", lambda stop: ended.append(stop.wait(5)), patience=5):
        assert ended == []
        raise KeyError
    assert ended == [True]


def test_work_that_does_not_stop_is_left_behind():
    released, ended = threading.Event(), []
    with in_background("test", lambda stop: ended.append(released.wait(5)), patience=0):
        pass
    assert ended == []
    released.set()
