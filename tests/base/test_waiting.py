import time
from email.utils import formatdate

import pytest

from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import Transient, busy, retrying, wait_until

NOW = 1_800_000_000


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    monkeypatch.setattr(time, "time", lambda: NOW)
    return taken


def failing_with(*errors):
    left = list(errors)

    def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({}, 2),
        ({"retry-after": "1"}, 2),
        ({"retry-after": " 30 "}, 30),
        ({"retry-after": formatdate(NOW + 45, usegmt=True)}, 45),
        ({"retry-after": formatdate(NOW - 45, usegmt=True)}, 2),
        ({"retry-after": "soon"}, 2),
        ({"retry-after": "-5"}, 2),
        ({"ratelimit": '"api";r=0;t=55'}, 55),
        ({"ratelimit": '"api";r=400;t=55'}, 2),
    ],
)
def test_the_pause_is_the_longer_of_ours_and_the_servers(pauses, headers, pause):
    assert retrying(failing_with(busy("it is busy", headers)), 3, 2) == "done"
    assert pauses == [pause]


@pytest.mark.parametrize(("asked", "shown"), [("3600", "3600"), ("9" * 400, "1000000000")])
def test_a_very_long_pause_is_reported_and_not_taken(pauses, asked, shown):
    with pytest.raises(Transient, match=f"it is busy. Try again in {shown} s."):
        retrying(failing_with(busy("it is busy", {"retry-after": asked})), 3, 2)
    assert pauses == []


def test_only_a_passing_fault_is_retried_and_only_so_often(pauses):
    with pytest.raises(Error, match="for good"):
        retrying(failing_with(Transient("for now"), Error("for good")), 5, 1)
    with pytest.raises(Transient, match="third"):
        retrying(failing_with(*map(Transient, ("first", "second", "third"))), 3, 2)
    assert pauses == [1, 2, 2]


def test_a_wait_ends_with_its_condition_its_time_or_its_reason_to_give_up(pauses):
    assert wait_until(lambda: len(pauses) == 2, 60, 0.5)
    assert not wait_until(lambda: False, 0)
    assert not wait_until(lambda: False, 60, 0.25, unless=lambda: len(pauses) == 3)
    assert pauses == [0.5, 0.5, 0.25]
