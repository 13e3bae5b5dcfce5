"""The Hub's models that the tests use, and the texts that they are asked about."""

import json

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "xenova": "Xenova/all-MiniLM-L6-v2",
    "e5": "intfloat/e5-small-v2",
    "ranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentiment": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "names": "dslim/bert-base-NER",
    "resnet": "microsoft/resnet-50",
    "whisper": "openai/whisper-tiny",
}
_REPORT = "Maria Garcia of the World Bank flew from Lima to Oslo, and was delighted with the trip. "
TEXTS = [
    "hello",
    "I hated every minute of it.",
    "  Ünïcödé, 日本語 and 🙂\twith odd\nspace [SEP] ",
    "Wolfgang lives in Berlin and works for Siemens.",
    "/etc/passwd",
    _REPORT,
    _REPORT * 8,
    _REPORT * 9,
    _REPORT * 1000,
]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Cats sleep a lot.",
    "Berlin has 3.7 million people.",
    "Berlin has museums.",
    TEXTS[-1],
]


def minilm_repository(triton_env):
    """The packaged MiniLM's files as a repository on the Hub would have them, with no download."""
    models = triton_env / "share/models"
    config = {"model_type": "bert", "type_vocab_size": 2, "max_position_embeddings": 512}
    return {
        "config.json": json.dumps(config),
        "tokenizer.json": (models / "minilm_tokenize/1/tokenizer.json").read_bytes(),
        "onnx/model.onnx": (models / "minilm_onnx/1/model.onnx").read_bytes(),
    }
