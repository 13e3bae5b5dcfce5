import json
import os
import subprocess
import sys

from support import CHECKOUT

PROGRAM = """
import logging, sys
from triton_runtime.base.outlet import service_log
from triton_runtime.cli.edge import log, running
from triton_runtime.server.supervisor.transcript import Line
with running(), service_log() as outlet:
"""
FLOOD = """
    for number in range(1000):
        log.warning("again")
        Line.of(b'E1229 11:23:%02d.4 18 a.cc:5] "full"' % (number % 60), 2).pass_to(outlet)
    log.info("two\\nlines")
"""


def start(code, stderr, **variables):
    environment = {"PYTHONPATH": str(CHECKOUT / "python"), **variables}
    return subprocess.Popen([sys.executable, "-c", PROGRAM + code], env=environment, stderr=stderr)


def logged(tmp_path, is_journal=False, **variables):
    with (tmp_path / "log").open("wb") as file:
        status = os.fstat(file.fileno())
        stream = f"{status.st_dev}:{status.st_ino + (not is_journal)}"
        assert start(FLOOD, file, JOURNAL_STREAM=stream, **variables).wait() == 0
    return (tmp_path / "log").read_text().splitlines()


def test_repeated_lines_are_folded_though_they_alternate(tmp_path):
    lines = logged(tmp_path)
    assert lines[:2] == ["warning: again", 'E1229 11:23:00.4 18 a.cc:5] "full"']
    assert lines[20:] == [
        *("two", "lines"),
        *("warning: again [repeated 990 more times]", "full [repeated 990 more times]"),
    ]


def test_under_journald_each_line_has_its_priority(tmp_path):
    marks = [line[:3] for line in logged(tmp_path, is_journal=True)]
    assert marks == ["<4>", "<3>"] * 10 + ["<6>", "<6>", "<4>", "<3>"]


def test_as_json_each_line_is_one_object(tmp_path):
    lines = list(map(json.loads, logged(tmp_path, TRITON_LOG_FORMAT="json")))
    found = [(line["level"], line["message"], line.get("source")) for line in lines]
    assert found[:2] == [("warning", "again", None), ("error", "full", "triton")]
    assert (found[20], lines[-1]["repeated"]) == (("info", "two\nlines", None), 990)


def test_a_log_that_is_full_or_unread_holds_nothing_up():
    code = "    for number in range(100_000): log.info('line %s', number)"
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        assert start(code, full).wait(60) == 0
    with start(code, subprocess.PIPE) as unread:
        assert unread.wait(60) == 0
