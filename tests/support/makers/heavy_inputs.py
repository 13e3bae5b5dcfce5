"""Long-context models with random weights, and sound that is small only until it is decoded."""

import json
import string
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from support.makers import media

ROOT = Path(sys.argv[1])
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
LENGTH = 8192


def long_context():
    """As many heads as a base model has, since those are what take the memory."""
    sizes = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 12}
    config = hf.BertConfig(
        vocab_size=len(WORDS), max_position_embeddings=LENGTH, intermediate_size=96, **sizes
    )
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    for part in (hf.BertModel(config), hf.BertTokenizer(vocabulary, model_max_length=LENGTH)):
        part.save_pretrained(ROOT / "long")
    model = SentenceTransformer(
        modules=[modules.Transformer(str(ROOT / "long")), modules.Pooling(96)]
    )
    model.save(str(ROOT / "long"))
    text = " ".join(np.random.default_rng(0).choice(WORDS[5:], LENGTH - 2))
    answers = {}
    for length in range(512, LENGTH + 1, 512):
        model.max_seq_length = length
        answers[length] = model.encode(text).tolist()
    (ROOT / "answers.json").write_text(json.dumps({"text": text, "by_length": answers}))


torch.manual_seed(0)
ROOT.mkdir()
long_context()
media.write_sound(ROOT / "hour.flac", np.zeros(3599 * media.RATE, np.float32), "flac")
media.write_sound(ROOT / "words.wav", media.speech(), "pcm_f32le")
media.drawing().save(ROOT / "a.png")
