"""Repositories with the verdict that the real server gave. Their `mention` is model-labelled."""

import json
from pathlib import Path

import pytest

from support import SAMPLES, snapshot, write_tree
from support.checking import judge, recorded_files

CASES = [json.loads(line) for line in (SAMPLES / "repositories.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_verdict_and_the_message(tmp_path, monkeypatch, case):
    write_tree(tmp_path / "r", recorded_files(case))
    before = snapshot(tmp_path)
    monkeypatch.chdir(tmp_path)  # So that no word is found in the test's own path.
    passes, message = judge(Path("r"))
    assert passes == case["loads"], message
    assert [word for word in case["mention"] if word.lower() not in message.lower()] == [], message
    assert snapshot(tmp_path) == before
