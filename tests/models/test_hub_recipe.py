"""What the transformers recipe makes of a repository, and what it refuses before any weights."""

import json
import re

import pytest

from support import CHECKOUT, write_tree
from support.commands import contents

TEXT = {"tokenizer.json": "{}"}
IMAGE = {"preprocessor_config.json": '{"size": 224}'}
SOUND = {"preprocessor_config.json": '{"sampling_rate": 16000}'}
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
GRAPH = (CHECKOUT / "models/onnx_identity/1/model.onnx").read_bytes()


def repository(architecture, *more, **config):
    config = {"model_type": "bert", "architectures": [architecture], **config}
    files = {"config.json": json.dumps(config), "model.safetensors": "weights"}
    return files | {path: content for part in more for path, content in part.items()}


def card(tag):
    return {
        "README.md": f"\ufeff---\r\nlicense: mit\r\npipeline_tag: {tag}\r\n---\r\n# A model\r\n"
    }


def modules(*kinds, package="sentence_transformers.models", home=""):
    paths = (home, *(f"{index}_{kind}" for index, kind in enumerate(kinds) if index))
    listed = [{"type": f"{package}.{k}", "path": p} for k, p in zip(kinds, paths, strict=True)]
    return {"modules.json": json.dumps(listed)}


def install(user, *engines):
    """A backend with these libraries, as far as their files go."""
    libraries = write_tree(user.root / "libraries", dict.fromkeys(engines))
    own = {"model.py": "", "python-path.txt": f"{libraries}\n"}
    write_tree(user.root / "env/backends/transformers", own)


@pytest.fixture
def with_torch(user):
    install(user, "torch", "av", "transformers/models/bert")


def add(user, *options, **more):
    return user.run("models", "add", "m", "hf://org/repo", *options, **more)


@pytest.mark.usefixtures("with_torch")
@pytest.mark.parametrize(
    ("files", "task"),
    [
        (repository("BertModel", TEXT), "embedding"),
        (repository("BertForMaskedLM", TEXT, modules("Transformer", "Pooling")), "embedding"),
        (repository("BertForMaskedLM", TEXT), "fill-mask"),
        (repository("Qwen3ForCausalLM", TEXT, card("feature-extraction")), "embedding"),
        (repository("BertForSequenceClassification", TEXT), "text-classification"),
        (repository("BertForSequenceClassification", TEXT, **ONE_LABEL), "reranking"),
        (
            repository(
                "BertForSequenceClassification", TEXT, card("text-classification"), **ONE_LABEL
            ),
            "text-classification",
        ),
        (
            repository("BartForSequenceClassification", TEXT, card("zero-shot-classification")),
            "zero-shot-classification",
        ),
        (
            repository("BertForTokenClassification", TEXT, card("summarization")),
            "token-classification",
        ),
        (repository("ResNetForImageClassification", IMAGE), "image-classification"),
        (repository("Dinov2Model", IMAGE), "image-feature-extraction"),
        (repository("CLIPModel", IMAGE, TEXT), "zero-shot-image-classification"),
        (repository("VisionEncoderDecoderModel", IMAGE, TEXT), "image-text-to-text"),
        (repository("Wav2Vec2ForSequenceClassification", SOUND), "audio-classification"),
        (repository("Wav2Vec2ForCTC", SOUND, TEXT), "automatic-speech-recognition"),
        (
            repository("WhisperForConditionalGeneration", SOUND, TEXT),
            "automatic-speech-recognition",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_task_comes_from_its_own_files(user, hub, files, task):
    hub.push(files)
    add(user, "--engine", "torch")
    assert user.models()["m"]["recipe"]["task"] == task
    assert "no errors and no warnings" in user.run("check", user.repository).stdout


@pytest.mark.usefixtures("with_torch")
def test_only_one_format_of_the_weights_and_no_code_is_fetched(user, hub):
    unwanted = dict.fromkeys(
        ("pytorch_model.bin", "tf_model.h5", "modeling.py", "onnx/O4.onnx"), "x"
    )
    dense = dict.fromkeys(("2_Dense/model.safetensors", "2_Dense/pytorch_model.bin"), "x")
    dense |= {"1_Pooling/config.json": "{}", "2_Dense/config.json": "{}"}
    graph = {"onnx/model.onnx": GRAPH, "onnx/model.onnx_data": "data"}
    listed = modules("Transformer", "Pooling", "Dense")
    hub.push(repository("BertModel", TEXT, unwanted, dense, graph, listed))
    shared = {"config.json", "modules.json", *TEXT, *dense} - {"2_Dense/pytorch_model.bin"}
    for options, weights in (
        (["--task", "auto"], {"model.onnx", "model.onnx_data"}),
        (["--engine", "torch"], {"model.safetensors"}),
    ):
        add(user, *options)
        assert contents(user.repository / "m/1").keys() == shared | weights
    assert [path for path in unwanted if hub.server.downloads(f"/{path}")] == []


@pytest.mark.parametrize(
    ("files", "options", "advice"),
    [
        (repository("BertModel", TEXT), ["--task", "ner"], "Leave out --task to get embedding"),
        (repository("BertModel", TEXT), ["--task", "text-generation"], "cannot do text-generation"),
        (repository("BertForSequenceClassification", TEXT), ["--task", "rerank"], "with 2 labels"),
        (repository("ViTForImageClassification", IMAGE), ["--task", "embedding"], "cannot do"),
        (repository("ViTForImageClassification", IMAGE), ["--engine", "onnx"], "only on PyTorch"),
        (repository("BertModel", TEXT), ["--engine", "torch", "--precision", "int8"], "Leave out"),
        (repository("BertModel", TEXT), ["--precision", "fp16"], "no faster on this host"),
        (repository("T5ForConditionalGeneration", TEXT), [], "has no pipeline"),
        (repository("NewModel", TEXT, model_type="new", auto_map={"a": "b"}), [], "own Python"),
        (repository("BertModel", TEXT, modules("Transformer", package="own")), [], "own Python"),
        (repository("BertModel", TEXT, modules("Transformer", "LSTM")), [], "LSTM module"),
        (repository("BertModel", TEXT, {"modules.json": "{"}), [], "not a list of modules"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.usefixtures("with_torch")
def test_what_cannot_work_gets_one_line_before_any_weights(user, hub, files, options, advice):
    hub.push(files)
    (line,) = add(user, *options, status=1).stderr.splitlines()
    assert (advice in line, hub.file_server.requests, user.models()) == (True, [], {}), line


@pytest.mark.parametrize("architecture", ["BertModel", "BertForTokenClassification"])
def test_a_missing_engine_is_named_before_any_weights(user, hub, architecture):
    install(user, "onnxruntime")
    hub.push(repository(architecture, TEXT))
    (line,) = add(user, status=1).stderr.splitlines()
    assert re.search(r"needs PyTorch and transformers.*(-torch|\[transformers\])", line)
    assert hub.file_server.requests == []


def test_a_graph_keeps_its_tensors_unless_a_task_is_asked_for(user, hub):
    """As in the first release, also for the resolver. An update never changes the choice."""
    files = repository("BertModel", TEXT, {"onnx/model.onnx": GRAPH})
    hub.push(files)
    assert "--task auto" in add(user).stderr
    assert 'backend: "onnxruntime"' in user.read("m/config.pbtxt")
    user.resolve(TRITON_MODEL_TASK="auto")
    hub.push(files | {"tokenizer.json": '{"newer": 1}'} | card("fill-mask"))
    user.resolve()
    assert user.read("m/1/tokenizer.json") == '{"newer": 1}'
    assert user.models()["m"]["recipe"] == {
        "name": "transformers",
        "version": 2,
        "task": "embedding",
    }


@pytest.mark.usefixtures("with_torch")
def test_a_transformer_in_a_directory_of_its_own_moves_up(user, hub):
    inner = {f"0_BERT/{path}": content for path, content in repository("BertModel", TEXT).items()}
    hub.push(inner | modules("Transformer", "Pooling", home="0_BERT") | {"config.json": "{}"})
    add(user, "--engine", "torch")
    assert user.read("m/1/model.safetensors") == "weights"
