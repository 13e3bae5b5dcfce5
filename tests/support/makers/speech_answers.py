"""Sound files as people join and pad them, and what transformers says of the speech in them."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from support.hub import CTC_MODEL, LONG_PROMPT, MODELS
from support.makers import media


def joined(root, words):
    def encoded(name, *form):
        media.write_sound(root / name, np.pad(words, (0, media.RATE)), *form, title="A recording")
        return (root / name).read_bytes()

    first = encoded("first.mp3", "libmp3lame", 44100)
    files = {
        "padded.mp3": first + bytes(4096),
        "tagged_at_end.mp3": first + b"APETAGEX" + bytes(range(200)) + b"TAG" + bytes(125),
        "joined.mp3": first + first,
        "two_rates.mp3": first + encoded("other.mp3", "libmp3lame", 48000),
        "two_layouts.mp3": first + encoded("other.mp3", "libmp3lame", 44100, "stereo"),
        "two_rates.aac": encoded("a.aac", "aac", 44100) + encoded("b.aac", "aac", 22050, "stereo"),
        "chained.ogg": encoded("a.ogg", "libopus", 48000) + encoded("b.ogg", "libopus", 48000),
    }
    for name, content in files.items():
        (root / name).write_bytes(content)


def measures(hearing, samples):
    """Of the first window, from the scores that generating it greedily gives."""
    model, tokenizer = hearing.model, hearing.tokenizer
    features = hearing.feature_extractor(samples, sampling_rate=media.RATE, return_tensors="pt")
    options = {"return_timestamps": True, "return_dict_in_generate": True, "output_scores": True}
    generated = model.generate(features.input_features, language="en", num_beams=1, **options)
    (segment, *_), start = generated["segments"][0], model.config.decoder_start_token_id
    scores = torch.stack(segment["result"]["scores"]).log_softmax(-1)
    tokens = segment["result"]["sequences"][-len(scores) :]
    first = model(features.input_features, decoder_input_ids=torch.tensor([[start]])).logits
    return {
        "tokens": segment["tokens"],
        "avg_logprob": scores[range(len(tokens)), tokens].mean(),
        "no_speech_prob": first[0, 0].softmax(-1)[
            tokenizer.convert_tokens_to_ids("<|nocaptions|>")
        ],
    }


def answers(root):
    import transformers as hf  # Late, since it reads HF_HOME.

    words = media.speech()
    long = np.tile(np.pad(words, (0, 3 * media.RATE)), 10)
    late = np.pad(words, (4 * media.RATE, media.RATE))
    sounds = {"plain": words, "long": long, "late": late, "silence": 0 * words}
    for name, samples in sounds.items():
        media.write_sound(root / f"{name}.wav", samples, "pcm_f32le")
    joined(root, words)
    hearing = hf.pipeline("automatic-speech-recognition", MODELS["whisper"])
    ids = hearing.tokenizer.get_prompt_ids(LONG_PROMPT, return_tensors="pt")
    prompting = {"prompt_ids": torch.cat([ids[:1], ids[-223:]]), "max_new_tokens": 200}
    aligning = hf.pipeline("automatic-speech-recognition", CTC_MODEL)
    return {
        "prompt_tokens": len(ids),
        "prompted": hearing(words, generate_kwargs=prompting)["text"],
        "measures": {name: measures(hearing, sounds[name]) for name in ("plain", "late")},
        "long": hearing(long, return_timestamps=True)["chunks"],
        "aligned": aligning(long, return_timestamps="word", chunk_length_s=30)["chunks"],
    }


if __name__ == "__main__":
    (root := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as os.environ["HF_HOME"], torch.inference_mode():
        found = answers(root)
    (root / "answers.json").write_text(json.dumps(found, default=lambda value: value.tolist()))
