import signal
import sys

import pytest

from support import CHECKOUT, run

SIGNALS_ITSELF = """
import signal, sys
from triton_runtime.base.process import on_stop
on_stop()
try:
    signal.raise_signal(int(sys.argv[1]))
    print("carried on")
except KeyboardInterrupt:
    print("unwound")
"""


@pytest.mark.parametrize(
    ("hangup", "number", "outcome"),
    [
        ("--default-signal=HUP", signal.SIGHUP, "unwound"),
        ("--ignore-signal=HUP", signal.SIGHUP, "carried on"),
        ("--ignore-signal=HUP", signal.SIGTERM, "unwound"),
    ],
)
def test_a_stop_unwinds_except_for_a_hangup_under_nohup(hangup, number, outcome):
    command = ("env", hangup, sys.executable, "-Bc", SIGNALS_ITSELF, str(int(number)))
    assert run(*command, cwd=CHECKOUT / "python").stdout == f"{outcome}\n"
