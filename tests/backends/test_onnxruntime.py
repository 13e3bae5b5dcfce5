"""Our ONNX backend, inside the real Triton, through NVIDIA's own client."""

import numpy as np
import onnx
import pytest
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support import user_environment, write_tree
from support.checking import graph
from support.servers import serving
from triton_runtime.base.waiting import wait_until

TYPES = {
    "bool": ("BOOL", bool),
    **{name: (name.upper(), name) for name in ("int8", "int16", "int32", "int64")},
    **{name: (name.upper(), name) for name in ("uint8", "uint16", "uint32", "uint64")},
    "float16": ("FP16", "float16"),
    "float": ("FP32", "float32"),
    "double": ("FP64", "float64"),
    "string": ("STRING", object),
}


def tensor(side, name, data_type="FP32", dims="-1", more=""):
    return f'{side} {{ name: "{name}" data_type: TYPE_{data_type} dims: [{dims}] {more} }}'


def model(name, text, *config, file="model.onnx"):
    header = 'platform: "onnxruntime_onnx" instance_group { kind: KIND_CPU count: 1 }'
    return {
        f"{name}/config.pbtxt": "\n".join([header, *config]),
        f"{name}/1/{file}": graph(text).SerializeToString(),
    }


NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"
X, Y = tensor("input", "x"), tensor("output", "y")


def parameter(name, value):
    return f'parameters {{ key: "{name}" value {{ string_value: "{value}" }} }}'


def accelerator(side, name):
    chosen = f'{side}_execution_accelerator {{ name: "{name}" }}'
    return f"optimization {{ execution_accelerators {{ {chosen} }} }}"


REFUSED = {
    "wrong_name": ([tensor("input", "z"), Y], "no input 'z'. Use one of: x"),
    "wrong_type": (
        [X, tensor("output", "y", "FP64")],
        "but the graph has TYPE_FP32. Use TYPE_FP32",
    ),
    "wrong_rank": ([tensor("input", "x", dims="2, 2"), Y], r"is \[2, 2\].*Use dims: \[-1\]"),
    "wrong_size": ([X, tensor("output", "y", dims="3")], r"'y' is \[3\], but the graph has"),
    "extra_batch": ([X, Y, "max_batch_size: 2"], "counting the batch dimension"),
    "not_optional": ([tensor("input", "x", more="optional: true"), Y], "Remove optional"),
    "no_file": ([X, Y, 'default_model_filename: "a.onnx"'], "a.onnx is missing"),
    "implicit_state": (
        [X, Y, 'sequence_batching { state { input_name: "a" output_name: "b" dims: 1 } }'],
        "the graph has no input 'a'",
    ),
    "bad_threads": ([X, Y, parameter("intra_op_thread_count", "many")], "count is 'many'"),
    "bad_mode": ([X, Y, parameter("execution_mode", 2)], "execution_mode is '2'. Use one of: 0, 1"),
    "openvino": ([X, Y, accelerator("cpu", "openvino")], "no openvino accelerator"),
}
QUEUE = "dynamic_batching { max_queue_delay_microseconds: 300000 }"
# Each answer also says how many rows its run had.
COUNTING = """(float[b,n] x) => (float[b,n] y) {
    rows = Shape<end=1>(x) count = Cast<to=1>(rows) y = Add(x, count) }"""
# It looks each number up, after work that changes nothing and is long enough to run in pairs.
SLOW_LOOKUP = """(int64[b,n] x) => (float[b,n] y)
    <float[3] table = {10, 20, 30}, int64[2] size = {900, 900}> {
    found = Gather(table, x) most = ReduceMax<keepdims=0>(found) zero = Sub(most, most)
    zeros = Expand(zero, size) square = MatMul(zeros, zeros)
    none = ReduceMax<keepdims=0>(square) y = Add(found, none) }"""
RAGGED = """(float[n] x, int32[r] counts, float[s] ends, int32[i,k] shapes, float[w] widest)
    => (float[n] y, int32[r] count, float[r] end, int32[i,k] shape, int64[r] width)
    <int64[1] one = {1}, int64[1] far = {99}> {
    y = Neg(x) count = Identity(counts) end = Slice(ends, one, far) shape = Identity(shapes)
    most = Shape(widest) each = Shape(counts) width = Expand(most, each) }"""
DESCRIBED = {
    "counts": ("BATCH_ELEMENT_COUNT", "INT32"),
    "ends": ("BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", "FP32"),
    "shapes": ("BATCH_ITEM_SHAPE", "INT32"),
    "widest": ("BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", "FP32"),
}
BARE = {
    "bare_rows": "(float[b,2] x, int64[b] k) => (float[b] y) { f = Cast<to=1>(k) "
    "m = ReduceMax<axes=[1], keepdims=0>(x) y = Mul(m, f) }",
    "bare_scalar": "(float[2] x, float k) => (float y) "
    "{ m = ReduceMax<keepdims=0>(x) y = Mul(m, k) }",
    "bare_bfloat16": "(bfloat16[b,2] x, float[b] k) => (bfloat16[b,2] y, float[b,2] z) "
    "{ z = Cast<to=1>(x) n = Neg(z) y = Cast<to=16>(n) }",
    "bare_list": "(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }",
}


def batching_models():
    files = model("counting", COUNTING, "max_batch_size: 8", QUEUE, X, Y)
    checked = parameter("check_joined_runs", "true")
    files |= model("guessed", COUNTING, "max_batch_size: 8", QUEUE, X, Y, checked)
    files |= model("completed", COUNTING, QUEUE)
    ids, threads = tensor("input", "x", "INT64"), parameter("intra_op_thread_count", 2)
    for name, more in (("lengths", checked), ("one_length", "")):
        files |= model(name, SLOW_LOOKUP, "max_batch_size: 8", QUEUE, ids, Y, threads, more)
    files |= model("half", COUNTING, X, "max_batch_size: 3")
    files |= {f"{n}/1/model.onnx": graph(text).SerializeToString() for n, text in BARE.items()}
    return files | model(
        "ragged",
        RAGGED,
        f"max_batch_size: 8 {QUEUE}",
        tensor("input", "x", more="allow_ragged_batch: true"),
        Y,
        *(tensor("output", n, t, "1") for n, t in (("count", "INT32"), ("end", "FP32"))),
        *(tensor("output", "shape", "INT32"), tensor("output", "width", "INT64", "1")),
        'batch_output { kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "y" source_input: "x" }',
        *(
            f'batch_input {{ kind: {kind} target_name: "{name}" data_type: TYPE_{data_type} '
            'source_input: "x" }'
            for name, (kind, data_type) in DESCRIBED.items()
        ),
    )


def models():
    inputs = ", ".join(f"{name}[n] in_{name}" for name in TYPES)
    outputs = ", ".join(f"{name}[n] out_{name}" for name in TYPES)
    nodes = "\n".join(f"out_{name} = Identity(in_{name})" for name in TYPES)
    files = model(
        "types",
        f"({inputs}) => ({outputs}) {{ {nodes} }}",
        *(tensor("input", f"in_{name}", triton) for name, (triton, _) in TYPES.items()),
        *(tensor("output", f"out_{name}", triton) for name, (triton, _) in TYPES.items()),
    )
    files |= model(
        "scalars",
        "(float x, float w) => (float y) <float w = {10}> { y = Mul(x, w) }",
        tensor("input", "x", dims="1"),
        tensor("input", "w", dims="1", more="optional: true"),
        tensor("output", "y", dims="1"),
    )
    files |= model(
        "lookup",
        "(int64[n] x) => (float[n] y) <float[3] table = {10, 20, 30}> { y = Gather(table, x) }",
        "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 300000 }",
        tensor("input", "x", "INT64", "1", "reshape { shape: [] }"),
        tensor("output", "y", "FP32", "1", "reshape { shape: [] }"),
    )
    files |= model(
        "sequence",
        "(float[b,1] x, float[b,1] start) => (float[b,1] y) { y = Add(x, start) }",
        "max_batch_size: 2",
        tensor("input", "x", dims="1"),
        tensor("output", "y", dims="1"),
        'sequence_batching { control_input { name: "start"',
        "control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 100] } } }",
    )
    for strategy in ("direct { }", "oldest { max_candidate_sequences: 3 }"):
        files |= model(
            f"total_{strategy.split()[0]}",
            "(float[b,1] x, float[b,1] old) => (float[b,1] y, float[b,1] new) "
            "{ new = Add(x, old) y = Identity(new) }",
            "max_batch_size: 3",
            tensor("input", "x", dims="1"),
            tensor("output", "y", dims="1"),
            f'sequence_batching {{ {strategy} state {{ input_name: "old" output_name: "new"',
            "data_type: TYPE_FP32 dims: 1 initial_state {",
            'name: "zero" data_type: TYPE_FP32 dims: 1 zero_data: true } } }',
        )
    files |= model("renamed", NEGATE, X, Y, 'default_model_filename: "a"', file="a/model.onnx")
    files |= batching_models()
    tuning = {"execution_mode": 1, "enable_mem_arena": 0, "enable_mem_pattern": "false"}
    tuning |= {"session.use_device_allocator_for_initializers": 1, "gpu_mem_limit": 10, "mine": "a"}
    options = [parameter(*entry) for entry in tuning.items()]
    files |= model("tuned", NEGATE, X, Y, *options, accelerator("gpu", "tensorrt"))
    shrinking = parameter("memory.enable_memory_arena_shrinkage", "cpu:0")
    files |= model("shrinking", NEGATE, X, Y, shrinking, "optimization { graph { level: 2 } }")
    files |= model("external", NEGATE, X, Y)
    for name, (config, _) in REFUSED.items():
        files |= model(name, NEGATE, *config)
    return files


def store_weights_apart(version, store):
    """As mkModel does: the graph and its external data are links to two store paths."""
    network = graph("(float[n] x) => (float[n] y) { y = Mul(x, w) }")
    network.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "w"))
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    (version / "model.onnx").unlink()
    onnx.save(network, version / "model.onnx", **options)
    for name in ("model.onnx", "weights.bin"):
        (version / name).symlink_to((version / name).rename(write_tree(store, {}) / f"hash-{name}"))


@pytest.fixture(scope="module")
def client(triton_env, tmp_path_factory):
    root = tmp_path_factory.mktemp("onnx")
    # Outside ASCII, which the stub's Python cannot encode by itself.
    repository = write_tree(root / "modèles", models())
    store_weights_apart(repository / "external/1", root / "store")
    environment = user_environment(
        root,
        TRITON_MODEL_REPOSITORY=repository,
        TRITON_MODEL="types",
        TRITON_MODEL_CONTROL_MODE="explicit",
    )
    with (
        serving(triton_env, environment) as ours,
        http.InferenceServerClient(f"{ours.host}:{ours.port}", concurrency=8) as nvidias,
    ):
        yield nvidias


def inputs(**arrays):
    return [
        http.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in arrays.items()
    ]


def y_of(client, name, options=None, **arrays):
    if not client.is_model_ready(name):
        client.load_model(name)
    return client.infer(name, inputs(**arrays), **options or {}).as_numpy("y").tolist()


def test_every_type_and_a_subset_of_outputs(client):
    client.load_model("types")
    arrays = {f"in_{name}": np.array([0, 1, 7]).astype(kind) for name, (_, kind) in TYPES.items()}
    arrays["in_string"] = np.array(["héllo".encode(), b"", b"b"], object)
    result = client.infer("types", inputs(**arrays))
    for name in TYPES:
        np.testing.assert_array_equal(
            result.as_numpy(f"out_{name}"), arrays[f"in_{name}"], strict=True
        )
    subset = client.infer(
        "types", inputs(**arrays), outputs=[http.InferRequestedOutput("out_int8")]
    )
    assert [output["name"] for output in subset.get_response()["outputs"]] == ["out_int8"]


def test_bfloat16(client):
    client.load_model("bare_bfloat16")
    values = np.array([[1.5, -256], [0, 3]], onnx.helper.tensor_dtype_to_np_dtype(16))
    x = http.InferInput("x", [2, 2], "BF16").set_data_from_numpy(values)
    result = client.infer("bare_bfloat16", [x, *inputs(k=np.float32([[1], [2]]))])
    assert result.get_output("y")["datatype"] == "BF16"
    assert (
        result.as_numpy("z").tolist() == (-result.as_numpy("y")).tolist() == [[1.5, -256], [0, 3]]
    )


def test_scalars_and_an_optional_input(client):
    assert y_of(client, "scalars", x=np.float32([2])) == [20]
    assert y_of(client, "scalars", x=np.float32([2]), w=np.float32([4])) == [8]


def test_a_renamed_directory(client):
    assert y_of(client, "renamed", x=np.float32([1, 2])) == [-1, -2]


def test_external_data_behind_links(client):
    assert y_of(client, "external", x=np.float32([1, 2])) == [3, 6]


def test_a_sequence_control_input(client):
    steps = [{"sequence_id": 1, flag: True} for flag in ("sequence_start", "sequence_end")]
    assert [y_of(client, "sequence", s, x=np.float32([[2]])) for s in steps] == [[[102]], [[2]]]


@pytest.mark.parametrize("name", ["total_direct", "total_oldest"])
def test_each_sequence_keeps_its_own_state(client, name):
    def step(sequence, x, **flags):
        return y_of(client, name, {"sequence_id": sequence, **flags}, x=np.float32([[x]]))[0][0]

    assert [step(n, 10 * n, sequence_start=True) for n in (1, 2, 3)] == [10, 20, 30]
    assert [step(n, 1) for n in (3, 1, 3)] == [31, 11, 32]
    assert [step(n, 1, sequence_end=True) for n in (1, 2)] == [12, 21]
    assert [step(n, 5, sequence_start=True, sequence_end=True) for n in (1, 3)] == [5, 5]


def test_one_bad_request_fails_alone(client):
    client.load_model("lookup")
    first, bad, last = [client.async_infer("lookup", inputs(x=np.int64([[i]]))) for i in (0, 9, 2)]
    assert first.get_result().as_numpy("y").tolist() == [[10]]
    assert last.get_result().as_numpy("y").tolist() == [[30]]
    with pytest.raises(InferenceServerException, match=r"400.*out of data bounds"):
        bad.get_result()


def at_once(client, name, *rows):
    client.load_model(name)
    sent = [client.async_infer(name, inputs(x=np.float32(x))) for x in rows]
    return [request.get_result() for request in sent]


def test_the_requests_of_a_batch_share_one_run(client):
    results = at_once(client, "counting", [[10, 20]], [[30, 40], [50, 60]], [[70, 80]])
    answers = [result.as_numpy("y").tolist() for result in results]
    assert answers == [[[14, 24]], [[34, 44], [54, 64]], [[74, 84]]]


@pytest.mark.parametrize("name", ["guessed", "completed"])
def test_a_wrong_guess_about_batching_changes_no_answer(client, name):
    for _ in range(5):
        results = at_once(client, name, [[10]], [[20]], [[30]])
        assert [result.as_numpy("y").item() for result in results] == [11, 21, 31]


def look_up_at_once(client, name, rows):
    y_of(client, name, x=np.int64([[0]]))  # From which the backend learns how long a run takes.
    return [client.async_infer(name, inputs(x=np.int64([row]))) for row in rows]


@pytest.mark.parametrize(("name", "batches"), [("lengths", 1), ("one_length", 4)])
def test_lengths_share_a_batch_only_with_our_parameter(client, name, batches):
    rows = [[2], [0, 1], [1, 1, 2], [2, 0, 1, 0]]
    for row, sent in zip(rows, look_up_at_once(client, name, rows), strict=True):
        assert sent.get_result().as_numpy("y").tolist() == [[10 * n + 10 for n in row]]

    def counted():
        return client.get_inference_statistics(name)["model_stats"][0]["execution_count"]

    assert wait_until(lambda: counted() == 1 + batches, 5, 0.05), counted()


def test_a_bad_request_fails_alone_in_either_run_of_a_pair(client):
    for _ in range(5):  # The first few are checked, and then the halves run side by side.
        sent = look_up_at_once(client, "lengths", [[0], [9], [1], [2], [9], [0]])
        for bad in (sent.pop(4), sent.pop(1)):
            with pytest.raises(InferenceServerException, match=r"400.*out of data bounds"):
                bad.get_result()
        assert [one.get_result().as_numpy("y").item() for one in sent] == [10, 20, 30, 10]


def test_lengths_share_a_batch_when_the_models_are_fixed_too(triton_env, tmp_path):
    files = {path: text for path, text in batching_models().items() if path.startswith("lengths/")}
    repository = write_tree(tmp_path / "models", files)
    environment = user_environment(tmp_path, TRITON_MODEL_REPOSITORY=repository)
    with serving(triton_env, environment) as server:
        assert server.config("lengths", "1")["input"][0]["allow_ragged_batch"]


def test_a_ragged_batch(client):
    rows = ([[1, 2, 3]], [[4]], [[5, 6]])
    results = at_once(client, "ragged", *rows)
    for row, result in zip(rows, results, strict=True):
        assert (-result.as_numpy("y")).tolist() == row
        sizes = [result.as_numpy(name).tolist() for name in ("count", "shape", "width")]
        assert sizes == [[[len(row[0])]], [[len(row[0])]], [[3]]]
    assert max(result.as_numpy("end").item() for result in results) == 6


def test_with_no_config_a_batch_is_found_and_scalars_work(client):
    assert y_of(client, "bare_rows", x=np.float32([[1, 2], [4, 3]]), k=np.int64([[10], [2]])) == [
        [20],
        [8],
    ]
    config = client.get_model_config("bare_rows")
    assert (config["max_batch_size"], "dynamic_batching" in config) == (4, True)
    assert [tensor["dims"] for tensor in config["input"] + config["output"]] == [[2], [1], [1]]
    assert y_of(client, "bare_scalar", x=np.float32([1, 2]), k=np.float32([3])) == [6]
    assert client.get_model_config("bare_scalar")["max_batch_size"] == 0
    with pytest.raises(InferenceServerException, match=r"'y' is seq\(tensor\(float\)\)"):
        client.load_model("bare_list")


def test_only_the_empty_side_is_completed(client):
    assert y_of(client, "half", x=np.float32([[1]])) == [[2]]
    assert client.get_model_config("half")["max_batch_size"] == 3


@pytest.mark.parametrize("name", ["tuned", "shrinking"])
def test_nvidias_parameters_are_taken(client, name):
    assert y_of(client, name, x=np.float32([1, 2])) == [-1, -2]


@pytest.mark.parametrize("name", REFUSED)
def test_a_config_that_does_not_fit_fails_the_load(client, name):
    with pytest.raises(InferenceServerException, match=REFUSED[name][1]):
        client.load_model(name)
