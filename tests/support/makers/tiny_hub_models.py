"""Small models with random weights, of the kinds that the Hub's test models leave out.

Each directory gets `case.json`: a request for /models/NAME, and its library's own answer.
"""

import base64
import io
import json
import string
import sys
from pathlib import Path

import torch
import transformers as hf
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from support.hub import DOCUMENTS, QUERY, TEXTS
from support.makers import media

ROOT = Path(sys.argv[1])
LETTERS = [*string.ascii_lowercase, *string.digits, *".,?!"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{one}" for one in LETTERS)]
VOCABULARY = {word: number for number, word in enumerate(WORDS)}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 64, "initializer_range": 0.2}
TEXT = SMALL | {"vocab_size": len(WORDS), "max_position_embeddings": 128}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
LONG = {"max_position_embeddings": 1024}
CHATTING = {
    "model_max_length": 1024,
    "chat_template": "{{ messages | map(attribute='content') | join }}",
}
LABELS = ["house", "boat", "cat"]


def tokenizer(**options):
    return hf.BertTokenizer(VOCABULARY, **{"model_max_length": 128} | options)


def encoded(value):
    if isinstance(value, Image.Image):
        value.save(packed := io.BytesIO(), "PNG")
        value = packed.getvalue()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value.tolist()


def save(name, *parts, card=None):
    for part in parts:
        part.save_pretrained(ROOT / name)
    if card:
        (ROOT / name / "README.md").write_text(f"---\npipeline_tag: {card}\n---\n")
    return str(ROOT / name)


def case(name, task, inputs, answer, **parameters):
    fields = {"task": task, "inputs": inputs, "parameters": parameters, "answer": answer}
    (ROOT / name / "case.json").write_text(json.dumps(fields, default=encoded))


def sentence_model(name, *rest, prompt_name=None, **options):
    first = modules.Transformer(save(name, hf.BertModel(hf.BertConfig(**TEXT)), tokenizer()))
    first.max_seq_length = 40
    SentenceTransformer(modules=[first, *rest], **options).save(str(ROOT / name))
    answer = SentenceTransformer(str(ROOT / name)).encode(TEXTS, prompt_name=prompt_name)
    case(name, "embedding", TEXTS, answer, prompt_name=prompt_name)


def encoders():
    sentence_model(
        "dense",
        modules.Pooling(32, ("cls", "max", "mean"), include_prompt=False),
        modules.Dense(96, 24),
        modules.LayerNorm(24),
        modules.Dense(24, 16, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
        prompts={"query": "find: ", "passage": "text: "},
        default_prompt_name="passage",
    )
    sentence_model(
        "weighted",
        modules.Pooling(32, ("weightedmean", "lasttoken", "mean_sqrt_len_tokens"), False),
        prompts={"query": "find: "},
        prompt_name="query",
    )
    ranker = hf.BertForSequenceClassification(hf.BertConfig(**TEXT, num_labels=1))
    scores = CrossEncoder(save("ranker", ranker, tokenizer())).predict(
        [(QUERY, d) for d in DOCUMENTS]
    )
    case("ranker", "reranking", {"query": QUERY, "texts": DOCUMENTS}, scores)
    config = hf.BertConfig(**TEXT, num_labels=3, problem_type="multi_label_classification")
    path = save("tags", hf.BertForSequenceClassification(config), tokenizer())
    pairs = [{"text": QUERY, "text_pair": document} for document in DOCUMENTS]
    answer = hf.pipeline("text-classification", path)(pairs, top_k=None, truncation=True)
    case("tags", "text-classification", pairs, answer, truncation=True)


def piped(task, parts, inputs, direct=None, card=None, **parameters):
    """Each input alone, so that the answer shows whether batching changes anything."""
    pipeline = hf.pipeline(task, save(task, *parts, card=card))
    answer = [pipeline(one, **parameters) for one in direct or inputs]
    if task == "zero-shot-classification":
        ranked = (zip(one["labels"], one["scores"], strict=True) for one in answer)
        answer = [[{"label": label, "score": score} for label, score in one] for one in ranked]
    case(task, task, inputs, answer, **parameters)


def text_pipelines():
    masked = hf.BertForMaskedLM(hf.BertConfig(**TEXT)), tokenizer()
    piped("fill-mask", masked, ["a [MASK] b", "the longer [MASK] of two"], top_k=2)
    labels = dict(enumerate(("contradiction", "neutral", "entailment")))
    config = hf.BertConfig(**TEXT, id2label=labels, label2id={v: k for k, v in labels.items()})
    judge, task = (
        (hf.BertForSequenceClassification(config), tokenizer()),
        "zero-shot-classification",
    )
    piped(task, judge, TEXTS[:3], card=task, candidate_labels=LABELS)
    (vocabulary := ROOT / "vocab.txt").write_text("\n".join([*WORDS, "[EMPTY]"]))
    config = hf.TapasConfig(**TEXT | {"vocab_size": len(WORDS) + 1})
    tables = hf.TapasForQuestionAnswering(config), hf.TapasTokenizer(str(vocabulary))
    asked = {"query": "who?", "table": {"name": ["ann", "bo"], "age": ["3", "4"]}}
    piped("table-question-answering", tables, [asked], [json.loads(json.dumps(asked))])
    vocabulary.unlink()
    ends = {"bos_token_id": 2, "eos_token_id": 3}
    deciding = hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT | ends | LONG)), tokenizer(**CHATTING)
    questions = {
        "refund": {"type": "choice", "instructions": "why?", "criteria": {"a": "x", "b": "y"}}
    }
    piped("decision", deciding, [{"state": "paid twice", "questions": questions}])
    piped("feature-extraction", (hf.BertModel(hf.BertConfig(**TEXT)), tokenizer()), TEXTS[:2])


def image_pipelines():
    pictures = [media.drawing((64, 48)), media.drawing((48, 64)), media.drawing((64, 48)).rotate(9)]
    seeing = hf.ViTModel(hf.ViTConfig(**VISION)), hf.ViTImageProcessor(**SQUARE)
    piped("image-feature-extraction", seeing, pictures, pool=True)
    config = hf.YolosConfig(**VISION | {"image_size": [32, 32]}, num_detection_tokens=3)
    edges = {"shortest_edge": 32, "longest_edge": 48}
    finding = hf.YolosForObjectDetection(config), hf.YolosImageProcessor(size=edges)
    piped("object-detection", finding, pictures, threshold=0)
    stages = {
        "hidden_sizes": [8, 8, 8, 8],
        "num_attention_heads": [1] * 4,
        "decoder_hidden_size": 8,
    }
    config = hf.SegformerConfig(**stages)
    cutting = hf.SegformerForSemanticSegmentation(config), hf.SegformerImageProcessor(**SQUARE)
    piped("image-segmentation", cutting, pictures[:2])
    gauging = hf.GLPNForDepthEstimation(hf.GLPNConfig(**stages)), hf.GLPNImageProcessor()
    piped("depth-estimation", gauging, pictures[:2])
    config = hf.ChineseCLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=8)
    cropping = hf.ChineseCLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    naming = hf.ChineseCLIPModel(config), cropping, tokenizer()
    piped("zero-shot-image-classification", naming, pictures, candidate_labels=LABELS)
    ends = {"bos_token_id": 2, "sep_token_id": 3, "encoder_hidden_size": 32}
    config = hf.BlipConfig(text_config=TEXT | ends, vision_config=VISION)
    processor = hf.BlipProcessor(hf.BlipImageProcessor(**SQUARE), tokenizer())
    telling = hf.BlipForConditionalGeneration(config), processor
    asked, direct = {"image": pictures[0], "text": "a"}, {"images": pictures[0], "text": "a"}
    piped("image-text-to-text", telling, [asked], [direct], max_new_tokens=4)
    config = hf.VideoMAEConfig(**VISION, num_frames=4)
    cropping = hf.VideoMAEVideoProcessor(size={"shortest_edge": 32}, crop_size=32)
    file, frames = media.film()
    watching = hf.VideoMAEForVideoClassification(config), cropping
    piped("video-classification", watching, [file], [frames], top_k=2)


def rarer_image_pipelines():
    first, second = media.drawing((64, 48)), media.drawing((64, 48)).rotate(9)
    config = hf.OwlViTConfig(
        text_config=TEXT, vision_config=VISION, projection_dim=32, initializer_factor=0.1
    )
    finding = hf.OwlViTForObjectDetection(config), hf.OwlViTImageProcessor(**SQUARE), tokenizer()
    task = "zero-shot-object-detection"
    piped(task, finding, [first], card=task, candidate_labels=LABELS, threshold=0, top_k=3)
    config = hf.LayoutLMConfig(**TEXT)
    reading = hf.LayoutLMForQuestionAnswering(config), tokenizer()
    boxes = [["total", [1, 1, 40, 9]], ["12", [50, 1, 70, 9]]]
    asked = {"image": first, "question": "how much?"}
    task = "document-question-answering"
    pipeline = hf.pipeline(task, save(task, *reading))
    case(task, task, [asked], [pipeline(**asked, word_boxes=boxes)], word_boxes=boxes)
    points = hf.SuperPointConfig(max_keypoints=4, keypoint_threshold=0.0)
    config = hf.SuperGlueConfig(keypoint_detector_config=points, gnn_layers_types=["self", "cross"])
    matching = (
        hf.SuperGlueForKeypointMatching(config),
        hf.SuperGlueImageProcessor(size={"height": 48, "width": 64}),
    )
    piped(
        "keypoint-matching",
        matching,
        [{"images": [first, second]}],
        [[first, second]],
        threshold=-1,
    )
    small = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_dim": 32}
    config = hf.SamConfig(
        vision_config=small | {"output_channels": 32, "image_size": 64, "num_pos_feats": 16},
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config=small,
    )
    sizes = {"size": {"longest_edge": 64}, "pad_size": {"height": 64, "width": 64}}
    cutting = hf.SamModel(config), hf.SamImageProcessor(**sizes)
    piped("mask-generation", cutting, [first], pred_iou_thresh=0, stability_score_thresh=0)
    words = VOCABULARY | {"<image>": len(WORDS)}
    naming = hf.BertTokenizer(words, extra_special_tokens={"image_token": "<image>"})
    config = hf.LlavaConfig(
        text_config=hf.LlamaConfig(**TEXT | {"vocab_size": len(words)}),
        vision_config=hf.CLIPVisionConfig(**VISION),
        image_token_index=len(WORDS),
    )
    cropping = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    template = "{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    processor = hf.LlavaProcessor(
        cropping, naming, 8, "default", template, num_additional_image_tokens=1
    )
    telling = hf.LlavaForConditionalGeneration(config), processor
    content = [{"type": "image", "image": first}, {"type": "text", "text": "a"}]
    asked, direct = {"image": first, "text": "a"}, [{"role": "user", "content": content}]
    options = {"max_new_tokens": 4, "return_full_text": False}
    piped("any-to-any", telling, [asked], [direct], **options)


def sound_pipelines():
    sounds, files = [media.speech()[:8000], media.speech()[:12000]], []
    for samples in sounds:
        media.write_sound(path := ROOT / "sound.wav", samples, "pcm_f32le")
        files.append(path.read_bytes())
    path.unlink()
    layers = {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}
    config = hf.Wav2Vec2Config(**SMALL, **layers)
    hearing = hf.Wav2Vec2ForSequenceClassification(config), hf.Wav2Vec2FeatureExtractor()
    piped("audio-classification", hearing, files, sounds)
    audio = {"depths": [1, 1], "num_attention_heads": [1, 1], "patch_embeds_hidden_size": 8}
    config = hf.ClapConfig(
        text_config=TEXT, audio_config=audio | {"hidden_size": 16}, projection_dim=8
    )
    extractor = hf.ClapFeatureExtractor(
        sampling_rate=media.RATE, frequency_max=8000, truncation="rand_trunc", max_length_s=1
    )
    (model := hf.ClapModel(config)).audio_model.audio_encoder.batch_norm.reset_parameters()
    naming = model, extractor, tokenizer(model_input_names=["input_ids", "attention_mask"])
    piped("zero-shot-audio-classification", naming, files, sounds, candidate_labels=LABELS)
    (vocabulary := ROOT / "vocab.json").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "a": 2}))
    steady = {"noise_scale": 0.0, "noise_scale_duration": 0.0, "upsample_initial_channel": 32}
    config = hf.VitsConfig(hidden_size=16, num_hidden_layers=1, ffn_dim=16, flow_size=16, **steady)
    speaking = hf.VitsModel(config), hf.VitsTokenizer(str(vocabulary), phonemize=False)
    said = hf.pipeline("text-to-audio", save("text-to-audio", *speaking))("aaa")
    case("text-to-audio", "text-to-audio", "aaa", said["audio"].ravel())
    vocabulary.unlink()


if __name__ == "__main__":
    ROOT.mkdir()
    torch.manual_seed(0)
    for make in (encoders, text_pipelines, image_pipelines, rarer_image_pipelines, sound_pipelines):
        make()
