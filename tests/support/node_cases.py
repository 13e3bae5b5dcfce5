"""The ONNX project's tests of single operators, through Triton and in onnxruntime directly.

As a program, which is `scripts/test --onnx`, it runs them all and prints the counts.
"""

import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tritonclient.http as http
from tritonclient.utils import np_to_triton_dtype

from support import user_environment, write_tree
from support.servers import serving

PASSED, NOT_IN_RUNTIME, NOT_TRITONS = "passed", "onnxruntime fails it", "Triton has no such type"


def load_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def _value(found):
    if isinstance(found, onnx.TensorProto):
        return onnx.numpy_helper.to_array(found)
    return np.asarray(found) if isinstance(found, np.generic | float | int) else found


def _compare(found, expected, case):
    if expected is None or isinstance(expected, list):
        assert (found is None) == (expected is None)
        for pair in zip(found or (), expected or (), strict=True):
            _compare(*map(_value, pair), case)
    elif expected.dtype.kind in "OU":
        decoded = [item.decode() if isinstance(item, bytes) else item for item in found.ravel()]
        assert (found.shape, decoded) == (expected.shape, expected.ravel().tolist())
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, case.rtol, case.atol)


def _data(case):
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        yield dict(zip(names, map(_value, inputs), strict=True)), list(map(_value, outputs))


def _passes_directly(case):
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString())
        for feed, expected in _data(case):
            for pair in zip(session.run(None, feed), expected, strict=True):
                _compare(*pair, case)
    except Exception:
        return False
    return True


def _as_input(name, array):
    array = np.atleast_1d(array.astype(object) if array.dtype.kind == "U" else array)
    tensor = http.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array)


def _is_plain(value):
    return (
        isinstance(value, np.ndarray) and value.dtype.kind in "biufOU" and value.dtype.isbuiltin < 2
    )


def outcome(case, address, repository):
    """The config is only an instance count, so that the backend must find everything else."""
    if not _passes_directly(case):
        return NOT_IN_RUNTIME
    if not all(_is_plain(v) for feed, outs in _data(case) for v in (*feed.values(), *outs)):
        return NOT_TRITONS
    files = {"config.pbtxt": "instance_group { kind: KIND_CPU count: 1 }"}
    write_tree(repository / case.name, files | {"1/model.onnx": case.model.SerializeToString()})
    with http.InferenceServerClient(address) as client:
        try:
            client.load_model(case.name)
            for feed, expected in _data(case):
                result = client.infer(case.name, [_as_input(*entry) for entry in feed.items()])
                for output, right in zip(case.model.graph.output, expected, strict=True):
                    _compare(result.as_numpy(output.name), np.atleast_1d(right), case)
        except Exception as error:
            return f"FAILED {case.name}: {error}"
        finally:
            client.unload_model(case.name)
    return PASSED


@contextmanager
def judging(prefix, root):
    """Yield a function from cases to their outcomes."""
    onnxruntime.set_default_logger_severity(4)
    repository = write_tree(root / "models", {})
    environment = user_environment(
        root, TRITON_MODEL_REPOSITORY=repository, TRITON_MODEL_CONTROL_MODE="explicit"
    )
    with serving(prefix, environment) as ours, ThreadPoolExecutor(3) as pool:
        address = f"{ours.host}:{ours.port}"
        yield lambda cases: pool.map(lambda case: outcome(case, address, repository), cases)


def main(prefix):
    counts = Counter()
    with tempfile.TemporaryDirectory() as root, judging(Path(prefix), Path(root)) as judge:
        for result in judge(load_cases()):
            counts[result.partition(" ")[0] if result.startswith("FAILED") else result] += 1
            if result.startswith("FAILED"):
                print(result[:400], flush=True)
    total = counts.total()
    print(f"{total} cases; onnxruntime passes {total - counts[NOT_IN_RUNTIME]}; {dict(counts)}")
    sys.exit(bool(counts["FAILED"]))


if __name__ == "__main__":
    main(sys.argv[1])
