"""What sentence-transformers and transformers answer for the Hub's models, called directly."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from support.hub import DOCUMENTS, LONG_REPORT, MODELS, NAMES, QUERY, TEXTS
from support.makers import media


def sounds(root):
    """By file name, the samples that each holds."""
    words = media.speech()
    long = np.tile(np.pad(words, (0, 3 * media.RATE)), 6)
    forms = {
        "plain.wav": (words, "pcm_f32le"),
        "studio.flac": (words, "flac", 96000, "stereo"),
        "phone.wav": (words, "pcm_s16le", 11025),
        "song.mp3": (words, "libmp3lame", 44100, "stereo"),
        "note.ogg": (words, "libopus", 48000),
        "memo.m4a": (words, "aac", 44100),
        "long.wav": (long, "pcm_f32le"),
    }
    for name, form in forms.items():
        media.write_sound(root / name, *form)
    media.write_sound(root / "hours.flac", np.zeros(3601 * media.RATE, np.float32), "flac")
    return words, long


def answers(root):
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from transformers import pipeline

    found = {}
    for name in ("minilm", "e5"):
        model = SentenceTransformer(MODELS[name])
        ids = [model.preprocess([text])["input_ids"][0].tolist() for text in TEXTS]
        found[name] = {"vectors": model.encode(TEXTS), "ids": ids, "empty": model.encode("")}
    ranker = CrossEncoder(MODELS["ranker"])
    found["ranker"] = ranker.predict([(QUERY, one) for one in DOCUMENTS])
    found["four_tokens"] = ranker.predict((QUERY, "Berlin has 3."))
    found["empty_document"] = ranker.predict((QUERY, ""))
    sentiment = pipeline("text-classification", MODELS["sentiment"])
    found["sentiment"] = [sentiment(text, top_k=None, truncation=True) for text in TEXTS]
    sentiment.tokenizer.truncation_side = "left"
    found["sentiment_of_end"] = sentiment(TEXTS[-1] + TEXTS[1] * 70, top_k=None, truncation=True)
    names = pipeline("token-classification", MODELS["names"])
    found["names"] = [names(text, aggregation_strategy="first") for text in (*TEXTS[:-1], NAMES)]
    found["pieces"] = names(NAMES, aggregation_strategy="simple")
    found["report"] = names(LONG_REPORT, aggregation_strategy="first", stride=128)
    seeing = pipeline("image-classification", MODELS["resnet"])
    found["resnet"] = {path.name: seeing(str(path)) for path in media.write_pictures(root)}
    looks = media.write_disguised_pictures(root)
    found["disguised"] = {name: seeing(look) for name, look in looks.items()}
    hearing = pipeline("automatic-speech-recognition", MODELS["whisper"])
    words, long = sounds(root)
    found["whisper"] = {"short": hearing(words), "long": hearing(long, return_timestamps=True)}
    return found


if __name__ == "__main__":
    (root := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as os.environ["HF_HOME"]:
        found = answers(root)
    (root / "answers.json").write_text(json.dumps(found, default=lambda value: value.tolist()))
