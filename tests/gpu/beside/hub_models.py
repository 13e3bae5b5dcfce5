"""Models in the Hub's layout, from `run` with no choices, against transformers on the CPU."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from support.beside import ON_GPU, PREFIX, opened
from support.hosts import Host
from triton_dev import seeded_models

TEXTS = ["Yes", "how do I serve a model?", "the night train left late. " * 3, "x y z " * 200]


def _png(seed):
    from PIL import Image

    pixels = np.random.default_rng(seed).integers(0, 256, (40, 48, 3), np.uint8)
    Image.fromarray(pixels).save(packed := io.BytesIO(), "PNG")
    return packed.getvalue()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with opened(Host, root := tmp_path_factory.mktemp("hub")) as host:
        lively = {"initializer_range": 0.1}
        for name in ("embedder", "loud"):
            model = seeded_models.bert(root / name, "tiny", **lively)
            seeded_models.with_mean_pooling(root / name)
        # Its activations pass 65504, the most that fp16 holds.
        model.encoder.layer[0].intermediate.dense.weight.data *= 100_000
        model.save_pretrained(root / "loud")
        classifier = transformers.BertForSequenceClassification
        seeded_models.bert(root / "sentiment", "tiny", kind=classifier, num_labels=3, **lively)
        seeded_models.bert(root / "gaps", "tiny", kind=transformers.BertForMaskedLM, **lively)
        sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        seeing = transformers.ViTConfig(
            image_size=32, patch_size=8, num_labels=3, **sizes, **lively
        )
        transformers.ViTForImageClassification(seeing).save_pretrained(root / "pictures")
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
            root / "pictures"
        )
        sources = [root / name for name in ("embedder", "loud", "sentiment", "gaps", "pictures")]
        # On a GPU, PyTorch is the default.
        options = [] if ON_GPU else ["--engine=torch"]
        host.started = host.start(PREFIX / "bin/triton-runtime", "run", *sources, *options)
        host.started.said("Ctrl-C stops it", seconds=240)
        yield host


def cosines(served, name):
    answer = served.client.call("/v1/embeddings", {"model": name, "input": TEXTS})
    model = transformers.AutoModel.from_pretrained(served.root / name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(served.root / name)
    for text, found in zip(TEXTS, answer["data"], strict=True):
        right = model(**tokenizer(text, truncation=True, return_tensors="pt"))[0][0].mean(0)
        yield torch.cosine_similarity(
            right.double(), torch.tensor(found["embedding"]).double(), 0
        ).item()


def test_the_greeting_names_the_device(served):
    rows = [line for line in served.started.log.splitlines() if " PyTorch " in line]
    assert [row.split("PyTorch")[1].strip() for row in rows] == ["GPU 0" if ON_GPU else "CPU"] * 5


def test_embeddings_are_in_half_precision_on_a_gpu(served):
    least = min(cosines(served, "embedder"))
    assert least > 0.9999
    assert (least < 1 - 1e-9) == ON_GPU


def test_a_model_that_overflows_goes_back_to_full_precision(served):
    assert min(cosines(served, "loud")) > 0.9999
    log = Path(re.search(r"Triton's log is (\S+)\. ", served.started.log)[1])
    assert ("overflows in half precision" in log.read_text()) == ON_GPU


@pytest.mark.parametrize(
    ("name", "task", "inputs"),
    [
        ("sentiment", "text-classification", TEXTS[:3]),
        ("gaps", "fill-mask", ["a [MASK] b", "the longer [MASK] of two"]),
        (
            "pictures",
            "image-classification",
            [base64.b64encode(_png(n)).decode() for n in (1, 2)],
        ),
    ],
    ids=["text", "mask", "image"],
)
def test_a_task_agrees_with_its_pipeline(served, name, task, inputs):
    pipeline = transformers.pipeline(task, str(served.root / name), device="cpu")
    answers = served.client.call(f"/models/{name}", {"inputs": inputs, "parameters": {"top_k": 3}})
    for one, found in zip(inputs, answers, strict=True):
        scores = [entry["score"] for entry in pipeline(one, top_k=3)]
        assert [entry["score"] for entry in found] == pytest.approx(scores, rel=0.02)
