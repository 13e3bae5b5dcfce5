"""Python models in each environment that they may have, inside the real Triton."""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support import SAMPLES, echo, python_model, run, wait_for, write_tree
from support.checking import check_load, tensor, unanswered
from support.hosts import Host, counts
from support.makers import parameters
from support.nix import in_empty_root

NUMBERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ARRAYS = {
    **{name: np.arange(6).reshape(2, 3).astype(name) for name in NUMBERS},
    **{
        f"float{bits}": np.linspace(-1, 2, 6, dtype=f"float{bits}").reshape(2, 3)
        for bits in (16, 32, 64)
    },
    "bool": np.array([[True, False, True], [False, False, True]]),
    "text": np.array([[b"a", "東京".encode(), b""], [b"\0", b"bb", b"ccc"]], object),
}
# It answers each input transposed, and says what it runs on.
TRANSPOSING = """
import os, sys
import numpy as np
import triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, arguments):
        self.label = open(os.path.dirname(__file__) + "/étiquette.txt").read()
        print("loaded", self.label)

    def answer(self, request):
        outputs = [triton.Tensor("T" + one.name(), one.as_numpy().T) for one in request.inputs()]
        floats = triton.get_input_tensor_by_name(request, "float32")
        outputs.append(triton.Tensor.from_dlpack("shared", floats.to_dlpack()))
        facts = "3.%d numpy %s %s" % (sys.version_info[1], np.__version__[0], self.label)
        outputs.append(triton.Tensor("facts", np.array([facts.encode()], object)))
        return triton.InferenceResponse(outputs)

    def execute(self, requests):
        return [self.answer(request) for request in requests]
"""
(DECOUPLED,) = (
    case
    for case in map(json.loads, (SAMPLES / "answers.jsonl").read_bytes().splitlines())
    if case["id"] == "decoupled-bls"
)


def environment_at(path):
    return parameters(EXECUTION_ENV_PATH=path)


def every_kind(more=""):
    lines = ['backend: "python"\n', more, tensor("output", "facts", "1", "STRING")]
    for name, array in ARRAYS.items():
        kind = np_to_triton_dtype(array.dtype).replace("BYTES", "STRING")
        lines += [tensor("input", name, "2, 3", kind), tensor("output", f"T{name}", "3, 2", kind)]
    files = {"types/config.pbtxt": "".join([*lines, tensor("output", "shared", "2, 3")])}
    files |= {"types/1/model.py": TRANSPOSING, "types/1/étiquette.txt": "café"}
    calling = DECOUPLED["files"]
    return files | calling | {"model/config.pbtxt": calling["model/config.pbtxt"] + more}


def facts_after_every_kind(host, started):
    inputs = [
        http.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
        for name, a in ARRAYS.items()
    ]
    with http.InferenceServerClient(f"127.0.0.1:{host.ports[0]}") as client:
        result = client.infer("types", inputs)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(result.as_numpy(f"T{name}"), array.T, strict=True)
    np.testing.assert_array_equal(result.as_numpy("shared"), ARRAYS["float32"], strict=True)
    for _ in range(200):
        assert host.client.infer("model", DECOUPLED["request"])["sum"]["data"] == [6]
    assert "loaded café" in started.log  # Into a file, where Python would hold it back.
    return result.as_numpy("facts")[0].decode()


@pytest.fixture
def host(triton_env, tmp_path):
    with Host(triton_env, tmp_path) as host:
        yield host


def test_a_model_that_asks_for_nothing_has_numpy_1_and_none_of_the_hosts_path(host):
    write_tree(host.root / "shadow", {"numpy.py": "raise SystemExit('not numpy')"})
    host.add(every_kind())
    started = host.serve(PYTHONPATH=host.root / "shadow", LC_ALL="C")
    assert facts_after_every_kind(host, started) == "3.12 numpy 1 café"


@pytest.mark.slow
def test_a_pip_install_with_numpy_2(frameworks, tmp_path):
    with Host(frameworks, tmp_path) as host:
        host.add(every_kind())
        assert facts_after_every_kind(host, host.serve()) == "3.12 numpy 2 café"


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.8", "3.9", "3.10", "3.11", "3.13"])
def test_an_archive_of_each_other_python(host, packed, python):
    # Through a link, as in a model that Nix or assembly has laid out.
    files = every_kind(environment_at("$$TRITON_MODEL_DIRECTORY/env.tar.gz"))
    host.add(files | {f"{name}/env.tar.gz": packed(python) for name in ("types", "model")})
    started = host.serve()
    assert (
        facts_after_every_kind(host, started)
        == f"{python} numpy {1 if python == '3.8' else 2} café"
    )
    host.status()  # It exits 0 only if it finds each model's stub.
    started.child.terminate()  # So that Triton removes what it unpacked.
    assert started.child.wait() == 0


def minor_model(name, environment):
    files = python_model(name, "x * sys.version_info.minor", "import sys, ssl, sqlite3")
    request = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [1]}
    files[f"{name}/config.pbtxt"] += environment_at(environment)
    return files | {f"{name}/example.json": json.dumps({"inputs": [request]})}


@pytest.fixture(scope="module")
def unpacked(packed, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unpacked") / "my env"
    with tarfile.open(packed("3.9")) as archive:
        archive.extractall(directory, filter="tar")
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("install", ["pip", "nix", "empty root"])
def test_a_directory_and_what_cannot_work(triton_env, unpacked, tmp_path, install):
    activation = {"bin/activate": "", "lib/python3.11/site-packages": None}
    numpy = "lib/python{}/site-packages/numpy/__init__.py"
    files = minor_model("absolute", unpacked) | minor_model(
        "linked", "$$TRITON_MODEL_DIRECTORY/env"
    )
    files["linked/env"] = unpacked
    for name, environment in {
        "no_numpy": activation,
        "too_new": {"bin/activate": "", numpy.format("3.14"): ""},
        "no_libpython": {"bin/activate": "", numpy.format("3.8"): ""},
        "no_activate": {"lib": None},
    }.items():
        files |= minor_model(name, "$$TRITON_MODEL_DIRECTORY/env")
        files |= {f"{name}/env/{path}": content for path, content in environment.items()}
    under = in_empty_root(triton_env, tmp_path, unpacked) if install == "empty root" else ()
    prefix = Path(sys.prefix) if install == "pip" else triton_env
    said = check_load(
        prefix, write_tree(tmp_path / "models", files), tmp_path, "--timeout=20", under=under
    )
    assert said["absolute"] == said["linked"] == "answered [1] -> [9.0]"
    assert "has Python 3.11 and no numpy" in said["no_numpy"]
    assert "has Python 3.14 and numpy 1. This server has stubs for 3.10-numpy1" in said["too_new"]
    assert "Add libpython to the environment" in said["no_libpython"]
    assert "has no bin/activate" in said["no_activate"]


@pytest.mark.slow
def test_a_venv_and_a_stub_from_another_triton(triton_env, frameworks, tmp_path):
    files = minor_model("m", frameworks) | {"m/triton_python_backend_stub": "#!/bin/sh\nexit 1\n"}
    files["m/1/model.py"] = "import sklearn\n" + files["m/1/model.py"]
    (write_tree(tmp_path / "models", files) / "m/triton_python_backend_stub").chmod(0o755)
    assert unanswered(check_load(triton_env, tmp_path / "models", tmp_path)) == {}


@pytest.mark.slow
def test_a_tritonserver_that_was_started_by_hand_honours_it_too(host, packed):
    write_tree(host.repository, minor_model("m", packed("3.10")))
    places = f"--model-repository={host.repository}", f"--backend-directory={host.prefix}/backends"
    only_http = (f"--http-port={host.ports[0]}", "--http-address=127.0.0.1")
    only_http += ("--allow-grpc=false", "--allow-metrics=false")
    started = host.start(host.prefix / "bin/tritonserver", *places, *only_http)
    wait_for(host.client.is_ready)
    assert echo(host.client, "m") == [10, 20]
    started.child.terminate()
    started.child.wait()


def test_each_request_of_a_batch_is_counted_as_it_ended(host):
    code = """
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        bad = lambda: triton.InferenceResponse(error=triton.TritonError("odd"))
        arrays = [request.inputs()[0].as_numpy() for request in requests]
        return [
            bad() if x.item() % 2 else triton.InferenceResponse([triton.Tensor("OUTPUT0", x)])
            for x in arrays
        ]
"""
    files = python_model("m", "x") | {"m/1/model.py": code}
    files["m/config.pbtxt"] += "dynamic_batching { max_queue_delay_microseconds: 2000000 }"
    host.add(files)
    host.serve()
    with http.InferenceServerClient(f"127.0.0.1:{host.ports[0]}", concurrency=4) as client:
        inputs = [http.InferInput("INPUT0", [1, 1], "FP32") for _ in range(4)]
        for one, value in zip(inputs, (1, 2, 3, 5), strict=True):
            one.set_data_from_numpy(np.float32([[value]]))
        sent = [client.async_infer("m", [one]) for one in inputs]
        assert sent.pop(1).get_result().as_numpy("OUTPUT0").item() == 2
        for request in sent:
            with pytest.raises(InferenceServerException, match="odd"):
                request.get_result()
    assert counts(host.client, "m", 4) == {"success": 1, "fail": 3}
    metrics = run("curl", "-s", f"http://127.0.0.1:{host.ports[2]}/metrics").stdout
    assert 'nv_inference_request_failure{model="m",reason="BACKEND",version="1"} 3' in metrics


def test_the_packaged_server_has_the_response_cache(triton_env, tmp_path):
    counting = python_model("m", "x * next(calls)", "import itertools; calls = itertools.count(1)")
    counting["m/config.pbtxt"] += "response_cache { enable: true }"
    with Host(triton_env, tmp_path) as host:
        host.add(counting)
        host.serve("--cache-config=local,size=1048576")
        assert [echo(host.client, "m", [value]) for value in (1, 1, 5)] == [[1], [1], [10]]
