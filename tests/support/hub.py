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
CTC_MODEL = "facebook/wav2vec2-base-960h"
# Whisper follows the style of its end, which is not that of its start.
LONG_PROMPT = "We spoke of Parks, and of Rain. " * 50 + "it was all in small letters no stops " * 30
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
WITH_EMPTY = [*TEXTS, ""]
# What a config lays over a model's own prompts and length.
CONFIGURED_PROMPTS = {"document": "a long text ", "topic": "sort by topic: "}
CONFIGURED_TOKENS = 36
NAMES = "Elon Musk met Satya Nadella in Zurich."
_PROSE = "The committee met again in the spring, and went through the budget line by line. "
# The last two names are past the model's 512 tokens.
LONG_REPORT = f"Ada Lovelace lives in London. {_PROSE * 36}Angela Merkel lives in Berlin."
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
    kinds = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": kinds[k]} for k in kinds]
    return {
        "modules.json": json.dumps(modules),
        "1_Pooling/config.json": json.dumps({"pooling_mode": "mean"}),
        "config.json": json.dumps(config),
        "tokenizer.json": (models / "minilm_tokenize/1/tokenizer.json").read_bytes(),
        "onnx/model.onnx": (models / "minilm_onnx/1/model.onnx").read_bytes(),
    }
