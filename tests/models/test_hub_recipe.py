"""What the transformers recipe makes of a repository, and what it refuses before any weights."""

import json
import re

import onnx
import pytest

from support import CHECKOUT, write_tree
from support.commands import contents
from support.samples import model

TEXT = {"tokenizer.json": "{}"}
IMAGE = {"preprocessor_config.json": '{"size": 224}'}
SOUND = {"preprocessor_config.json": '{"sampling_rate": 16000}'}
BERT = "transformers/models/bert/modeling_bert.py"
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


def saved(kind, **settings):
    return {"config_sentence_transformers.json": json.dumps({"model_type": kind, **settings})}


def copy(*more, **config):
    """A repository with only an ONNX file."""
    files = repository("BertModel", TEXT, {"onnx/model.onnx": GRAPH}, *more, **config)
    del files["model.safetensors"]
    return files


def install(user, *engines):
    """A backend with these libraries, as far as their files go."""
    libraries = write_tree(user.root / "libraries", dict.fromkeys(engines))
    write_tree(libraries, {BERT: "class BertModel(Base): ..."} if "torch" in engines else {})
    own = {"model.py": "", "hub_export.py": "print('unchanged')"}
    own["python-path.txt"] = f"{libraries}\n"
    write_tree(user.root / "env/backends/transformers", own)


@pytest.fixture
def with_torch(user):
    install(user, "torch", "av", "sentence_transformers")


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
        (repository("Qwen3ForCausalLM", TEXT, card("text-ranking")), "reranking"),
        (repository("BertModel", TEXT, modules("Transformer", "LSTM", "Pooling")), "embedding"),
        (
            repository("BertModel", TEXT, auto_map={"AutoModel": "modeling_bert.BertModel"}),
            "embedding",
        ),
        (
            repository(
                "BertForSequenceClassification", TEXT, modules("Transformer"), saved("CrossEncoder")
            ),
            "text-classification",
        ),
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


@pytest.mark.parametrize(
    "files",
    [
        repository("LlamaForCausalLM", TEXT),
        repository("LlamaForCausalLM", TEXT, card("text-generation")),
        repository("LlamaForCausalLM", TEXT, **ONE_LABEL),
    ],
    ids=["no card", "card", "one label"],
)
def test_a_language_model_with_a_tokenizer_is_not_taken_for_a_reranker(user, hub, files):
    hub.push(files)
    add(user)
    assert 'backend: "vllm"' in user.read("m/config.pbtxt")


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
    for engines, options, weights in (
        ([], [], {"model.onnx", "model.onnx_data"}),
        (["torch", "sentence_transformers"], ["--engine", "torch"], {"model.safetensors"}),
    ):
        install(user, *engines)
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
        (
            repository(
                "BertModel", TEXT, auto_map={"AutoModel": "a/b--modeling_bert.JinaBertModel"}
            ),
            [],
            "JinaBertModel",
        ),
        (repository("BertModel", TEXT, auto_map={"AutoModel": "own.BertModel"}), [], "own Python"),
        (
            repository("BertModel", TEXT, modules("Transformer", "LSTM")),
            ["--engine", "onnx"],
            "LSTM module",
        ),
        (
            repository("BertForMaskedLM", TEXT, modules("Transformer"), saved("SparseEncoder")),
            [],
            "no single dense",
        ),
        (repository("BertModel", TEXT, {"adapter_config.json": "{}"}), [], "PEFT adapter"),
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


POOLED = modules("Transformer", "Pooling")
DENSE = modules("Transformer", "Pooling", "Dense")
LOWERING = {"normalizer": {"type": "BertNormalizer", "lowercase": True}}


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        ({"sentence_bert_config.json": {"modality_config": {"message": {}}}}, "chat template"),
        ({"sentence_bert_config.json": {"processing_kwargs": {"a": 1}}}, "processing_kwargs"),
        ({"sentence_bert_config.json": {"tokenizer_args": {"a": 1}}}, "tokenizer_args"),
        ({"sentence_bert_config.json": {"transformer_task": "fill-mask"}}, "transformer_task"),
        ({"sentence_bert_config.json": {"from_next_year": 0}}, "from_next_year"),
        ({"1_Pooling/config.json": {"pooling_mode": "median"}}, "pooling_mode"),
        (DENSE | {"2_Dense/config.json": {"module_input_name": "tokens"}}, "module_input_name"),
        (DENSE | {"2_Dense/config.json": {"activation_function": "torch.nn.Mish"}}, "activation"),
        (modules("Transformer", "WeightedLayerPooling", "Pooling"), "WeightedLayerPooling"),
        (saved("SentenceTransformer", from_next_year=1), "from_next_year"),
        ({"tokenizer_config.json": {"split_special_tokens": True}}, "split_special_tokens"),
        (
            {"tokenizer.json": LOWERING, "tokenizer_config.json": {"do_lower_case": False}},
            "do_lower_case",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_pytorch_a_graph_that_leaves_out_a_setting_is_refused(user, hub, files, setting):
    texts = {path: one if isinstance(one, str) else json.dumps(one) for path, one in files.items()}
    install(user, "onnxruntime")
    for weights in ({}, {"model.safetensors": "weights"}):
        hub.push(copy(POOLED, texts, weights))
        (line,) = add(user, status=1).stderr.splitlines()
        assert re.search(rf"{setting}.*(-torch|\[transformers\])", line), line
    assert hub.file_server.requests == []


@pytest.mark.parametrize(
    ("header", "base", "reason"),
    [
        ("license: mit", {}, "no single base_model"),
        ("base_model: [org/base, org/other]", {}, "no single base_model"),
        ("base_model: org/absent", {}, "the Hub has no"),
        ("base_model: org/base", repository("BertModel"), "has no modules.json either"),
        ("base_model: org/base", repository("BertModel", POOLED, hidden_size=9), "another arch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_copy_whose_pooling_is_unknown_is_refused_until_it_is_given(
    user, hub, header, base, reason
):
    hub.push(base, repo="org/base")
    hub.push(copy({"README.md": f"---\n{header}\n---\n"}))
    (line,) = add(user, status=1).stderr.splitlines()
    assert re.search(f"{reason}.*--pooling", line), line
    add(user, "--pooling", "cls")
    for update in (user.resolve, lambda: add(user)):
        hub.push(copy({"tokenizer.json": json.dumps({"edition": id(update)})}))
        update()
        assert json.loads(user.read("m/1/1_Pooling/config.json"))["pooling_mode"] == "cls"
        assert str(id(update)) in user.read("m/1/tokenizer.json")


@pytest.mark.parametrize(
    "header",
    [
        "base_model: org/base",
        'base_model: "org/base"  # the original',
        "base_model:\n- org/base\nbase_model_relation: quantized",
        "base_model:\r\n  - 'org/base'\r\ntags:\r\n- onnx",
        "base_model: [org/base]",
    ],
)
def test_a_copy_takes_the_settings_of_its_base_model(user, hub, header):
    own = {"1_Pooling/config.json": '{"pooling_mode": "max"}'}
    own |= {"tokenizer_config.json": '{"model_max_length": 99}'}
    hub.push(repository("BertModel", POOLED, own), repo="org/base")
    hub.push(copy({"README.md": f"\ufeff---\n{header}\n---\nbase_model: org/other\n"}))
    add(user)
    assert user.read("m/1/1_Pooling/config.json") == own["1_Pooling/config.json"]
    assert json.loads(user.read("m/1/sentence_bert_config.json")) == {"max_seq_length": 99}
    assert hub.server.downloads("model.safetensors") == []


def test_a_graph_that_pools_by_itself_needs_no_other_word(user, hub):
    graph = onnx.load_from_string(GRAPH)
    graph.graph.output.add().name = "sentence_embedding"
    hub.push(copy({"onnx/model.onnx": graph.SerializeToString()}))
    add(user)
    assert len(json.loads(user.read("m/1/modules.json"))) == 1


@pytest.mark.usefixtures("with_torch")
@pytest.mark.parametrize(
    "files",
    [copy(POOLED), repository("Qwen3ForCausalLM", TEXT, POOLED)],
    ids=["graph", "decoder"],
)
def test_with_no_task_each_command_makes_the_model_that_run_serves(user, hub, tmp_path, files):
    hub.push(files)
    add(user)
    user.resolve("resolved", TRITON_MODEL_ID="org/repo", TRITON_MODEL_SOURCES="hf-hub")
    user.run("pin", "model", "m", "hf://org/repo", "--directory", tmp_path)
    pinned = (tmp_path / "triton-model-m/models/m/config.pbtxt").read_text()
    assert user.read("m/config.pbtxt") == user.read("resolved/config.pbtxt") == pinned
    assert '"embedding"' in pinned


def test_a_raw_graph_is_asked_for_once_and_a_task_is_never_told_again(user, hub):
    hub.push(files := copy(POOLED))
    assert "no effect" not in add(user, "--task", "tensors").stderr
    hub.push(files | {"tokenizer.json": '{"newer": 1}'})
    user.resolve()
    add(user)
    assert 'backend: "onnxruntime"' in user.read("m/config.pbtxt")
    add(user, "--task", "auto")
    hub.push(files | {"tokenizer.json": '{"newer": 2}'} | card("fill-mask"))
    user.resolve()
    assert user.read("m/1/tokenizer.json") == '{"newer": 2}'
    assert user.models()["m"]["recipe"] == {
        "name": "transformers",
        "version": 3,
        "task": "embedding",
    }


@pytest.mark.parametrize(
    "command", [["run"], ["service"], ["bundle", "create", "out"]], ids=" ".join
)
@pytest.mark.parametrize(
    "values",
    [
        ("--precision", "int8", "fp32"),
        ("--engine", "onnx", "torch"),
        ("--task", "embed", "rerank"),
        ("--pooling", "cls", "mean"),
    ],
    ids=" ".join,
)
def test_an_option_cannot_differ_between_sources(user, hub, command, values):
    option, first, second = values
    sources = ("a=hf://org/repo", option, first, "b=hf://org/repo", option, second)
    assert "applies to every source" in user.run(*command, *sources, status=2).stderr
    assert hub.server.requests == []


def test_reference_answers_count_towards_the_hash_only_by_their_name(user, tmp_path):
    """Their last digits depend on the CPU, and one TRITON_MODEL_SHA256 must suit every host."""
    hashes = []
    for name, answers in {"a": "[0.1]", "b": "[0.1000001]", "c": None}.items():
        files = model(2) | ({"1/triton-reference-answers.json": answers} if answers else {})
        hashes.append(user.add(name, write_tree(tmp_path / name, files)).stdout)
    assert hashes[0] == hashes[1] != hashes[2]
    user.verify()


@pytest.mark.usefixtures("with_torch")
def test_a_transformer_in_a_directory_of_its_own_moves_up(user, hub):
    inner = {f"0_BERT/{path}": content for path, content in repository("BertModel", TEXT).items()}
    hub.push(inner | modules("Transformer", "Pooling", home="0_BERT") | {"config.json": "{}"})
    add(user, "--engine", "torch")
    assert user.read("m/1/model.safetensors") == "weights"
