"""The PyTorch and forest backends, against what their frameworks answer when called directly."""

import json
import re
import shutil

import numpy as np
import pytest
import tritonclient.http as http

from support import SAMPLES, user_environment
from support.checking import check_load, unanswered
from support.servers import serving

pytestmark = pytest.mark.slow

REFUSED = {
    "torch_models": {
        "refused_compiler": "while loading: .*TORCH_COMPILE_OPTIONAL_PARAMETERS cannot be used",
        "refused_count": "while loading: .*has the inputs IN__0, and the model takes left, right",
        "refused_key": r"gave RESULT\[gap\], RESULT\[twice\], and none is the output 'thrice'",
        "refused_sharing": "error: ENABLE_WEIGHT_SHARING cannot work",
        "refused_switch": "error: the parameter INFERENCE_MODE is 'maybe'",
        "refused_type": "'OUT__0' is TYPE_FP64 in the config, and the model gave TYPE_FP32",
        "refused_weights": "error: it is neither TorchScript nor",
    },
    "forests": {
        "refused_file": "while loading: .*xgboost.json is no xgboost_json model",
        "refused_shap": "error: this backend cannot give the output treeshap_output",
        "refused_threshold": "error: the parameter threshold is 'half'",
        "refused_width": r"while loading: .*has 3 values a row.*Use dims: \[1\]",
    },
}


@pytest.mark.parametrize("maker", REFUSED)
def test_each_model_answers_as_its_framework_does(all_backends, made, maker, tmp_path):
    said = check_load(all_backends, made(maker), tmp_path)
    refused = unanswered(said)
    assert refused.keys() == REFUSED[maker].keys(), refused
    assert [n for n in refused if not re.search(REFUSED[maker][n], refused[n])] == [], refused
    assert len(said) - len(refused) >= 19


def test_xgboosts_old_binary_format(frameworks, tmp_path):
    """XGBoost 1.7.6 wrote this, and gave the example's answers. Newer releases cannot write it."""
    assert unanswered(check_load(frameworks, SAMPLES / "xgboost-binary", tmp_path)) == {}


@pytest.fixture(scope="module")
def server(frameworks, made, tmp_path_factory):
    """From pip, with no check in the way, so that the backends' own refusals show."""
    root = tmp_path_factory.mktemp("frameworks")
    for maker in REFUSED:
        shutil.copytree(made(maker), root / "models", dirs_exist_ok=True)
    variables = {"TRITON_MODEL": "indexed", "TRITON_MODEL_CONTROL_MODE": "explicit"}
    environment = user_environment(root, TRITON_MODEL_REPOSITORY=root / "models", **variables)
    with (
        serving(frameworks, environment) as ours,
        http.InferenceServerClient(f"{ours.host}:{ours.port}", concurrency=8) as client,
    ):
        yield client, root / "models"


def tensor(name, rows):
    array = np.float32(rows)
    return http.InferInput(name, array.shape, "FP32").set_data_from_numpy(array)


@pytest.mark.parametrize("name", ["exported", "xgboost_json_chances"])
def test_requests_that_arrive_together_each_get_their_own_rows(server, name):
    client, repository = server
    client.load_model(name)
    example = json.loads((repository / name / "example.json").read_text())
    (given,), ((output, expected),) = example["inputs"], example["outputs"].items()
    rows = np.reshape(given["data"], given["shape"])
    sent = [client.async_infer(name, [tensor(given["name"], [row])]) for row in [*rows] * 20]
    answers = [request.get_result().as_numpy(output).ravel() for request in sent]
    np.testing.assert_allclose(np.concatenate(answers), expected * 20, rtol=1e-4, atol=1e-6)


def test_a_pytorch_model_keeps_each_sequences_state(server):
    def step(sequence, x, **flags):
        result = client.infer("total", [tensor("X__0", [[x] * 4])], sequence_id=sequence, **flags)
        return result.as_numpy("Y__0")[0, 0]

    client, _ = server
    client.load_model("total")
    assert [step(n, 10 * n, sequence_start=True) for n in (1, 2)] == [10, 20]
    assert [step(n, 1, sequence_end=True) for n in (2, 1)] == [21, 11]


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("refused_sharing", "ENABLE_WEIGHT_SHARING"),
        ("refused_switch", "INFERENCE_MODE"),
        ("refused_weights", "neither TorchScript nor"),
        ("refused_shap", "treeshap_output"),
        ("refused_threshold", "threshold"),
    ],
)
def test_the_load_refuses_what_the_check_does(server, name, option):
    with pytest.raises(http.InferenceServerException, match=option):
        server[0].load_model(name)
