"""A sample of the ONNX project's own tests. `scripts/test --onnx` runs them all."""

import random

import pytest

from support.node_cases import PASSED, judging, load_cases

pytestmark = pytest.mark.slow


def test_what_onnxruntime_passes_triton_passes(triton_env, tmp_path):
    with judging(triton_env, tmp_path) as judge:
        outcomes = list(judge(random.Random(0).sample(load_cases(), 40)))
    assert [outcome for outcome in outcomes if outcome.startswith("FAILED")] == []
    assert outcomes.count(PASSED) >= 20
