"""What a model from the Hub can be asked to do. Most names are those of transformers' pipelines."""

from collections.abc import Sequence
from typing import NamedTuple

EMBEDDING, RERANKING, CLASSIFICATION = "embedding", "reranking", "text-classification"
GENERATION, SPEECH = "text-generation", "automatic-speech-recognition"
TENSORS = "tensors"
"""In place of a task, it asks for a repository's ONNX file as a plain graph."""
# These run on ONNX Runtime too. The rest need PyTorch.
ENCODER_TASKS = (EMBEDDING, RERANKING, CLASSIFICATION)


class Task(NamedTuple):
    takes: str
    """The name of its input. `json` holds several parts, with any files in base64."""
    endings: Sequence[str]
    """Of the names of the architectures that can do it."""


_SEQUENCES = ("ForSequenceClassification",)
_MIXED = ("ForConditionalGeneration",)
# Where several suit a model, the first is its own.
TASKS = {
    CLASSIFICATION: Task("text", _SEQUENCES),
    RERANKING: Task("query", _SEQUENCES),
    "zero-shot-classification": Task("text", _SEQUENCES),
    "token-classification": Task("text", ("ForTokenClassification",)),
    "fill-mask": Task("text", ("ForMaskedLM", "ForPreTraining")),
    "table-question-answering": Task("json", ("TapasForQuestionAnswering",)),
    "decision": Task("json", ("ForDecision", "ForCausalLM", *_MIXED)),
    "image-classification": Task("image", ("ForImageClassification", "WithTeacher")),
    "object-detection": Task("image", ("ForObjectDetection",)),
    "image-segmentation": Task("image", ("Segmentation",)),
    "depth-estimation": Task("image", ("ForDepthEstimation",)),
    "keypoint-matching": Task("json", ("ForKeypointMatching",)),
    "document-question-answering": Task("json", ("ForQuestionAnswering", "EncoderDecoderModel")),
    "image-text-to-text": Task("json", ("VisionEncoderDecoderModel", *_MIXED)),
    "any-to-any": Task("json", _MIXED),
    "video-classification": Task("video", ("ForVideoClassification",)),
    SPEECH: Task("audio", ("ForCTC", "ForTDT", "ForSpeechToText", "EncoderDecoderModel", *_MIXED)),
    "audio-classification": Task("audio", ("ForAudioClassification", *_SEQUENCES)),
    "text-to-audio": Task("text", ("ForTextToSpeech", "BarkModel", "VitsModel", *_MIXED)),
    "mask-generation": Task("image", ("SamModel", "Sam2Model", "SamHQModel")),
    "zero-shot-object-detection": Task("image", ("ForObjectDetection",)),
    "zero-shot-image-classification": Task("image", ("Model",)),
    "zero-shot-audio-classification": Task("audio", ("ClapModel",)),
    "image-feature-extraction": Task("image", ("",)),
    EMBEDDING: Task("text", ("",)),
    "feature-extraction": Task("text", ("",)),
}
POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
"""The ways in which an embedding model may turn its tokens into one vector."""
# As model cards, pipelines and other servers name them.
ALIASES = {
    **dict.fromkeys(("embed", "embeddings", "sentence-similarity"), EMBEDDING),
    **dict.fromkeys(("rerank", "text-ranking"), RERANKING),
    **dict.fromkeys(("asr", "speech-to-text"), SPEECH),
    "image-to-text": "image-text-to-text",
    "ner": "token-classification",
    "sentiment-analysis": CLASSIFICATION,
    "text-to-speech": "text-to-audio",
}
