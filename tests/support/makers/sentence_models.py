"""Small models with settings that are easy to overlook, and their own library's answers.

`answers.json` has those by each directory's name. The library gets each text alone, so an answer
also shows whether our batching changes anything.
"""

import json
import shutil

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers.pre_tokenizers import ByteLevel

from support.hub import CONFIGURED_PROMPTS, CONFIGURED_TOKENS, DOCUMENTS, QUERY, TEXTS, WITH_EMPTY
from support.makers.tiny_hub_models import ROOT, TEXT, VISION, VOCABULARY, save, tokenizer

TEMPLATE = "{% for m in messages %}<{{ m.role }}>: {{ m.content }}\n{% endfor %}Answer:"
IN_PARTS = TEMPLATE.replace("{{ m.content }}", "{{ m.content[0].text }}")
END = "<|endoftext|>"
BYTES = {token: n for n, token in enumerate([*sorted(ByteLevel.alphabet()), "yes", "no", END])}
DECODER = TEXT | {"vocab_size": len(BYTES), "head_dim": 16, "num_key_value_heads": 1}
GPT2 = {"vocab_size": len(BYTES), "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 128}
GPT2 |= {"initializer_range": 0.2}
ANSWERS = {}


def byte_tokenizer(**options):
    return hf.GPT2Tokenizer(BYTES, [], model_max_length=128, **options)


def bert(name, **options):
    return save(name, hf.BertModel(hf.BertConfig(**TEXT), **options), tokenizer())


def qwen(name, kind, card=None, template=TEMPLATE, **config):
    chatting = byte_tokenizer(pad_token=END, padding_side="left", chat_template=template)
    model = kind(hf.Qwen3Config(**DECODER, pad_token_id=BYTES[END], **config))
    return save(name, model, chatting, card=card)


def note_embedder(name, texts=WITH_EMPTY):
    model = SentenceTransformer(str(ROOT / name))
    encoders = {"": model.encode, ":query": model.encode_query, ":document": model.encode_document}
    ANSWERS[name] = {role: encode(texts, batch_size=1) for role, encode in encoders.items()}


def embedder(name, *parts, texts=WITH_EMPTY, **options):
    SentenceTransformer(modules=parts, **options).save(str(ROOT / name), create_model_card=False)
    note_embedder(name, texts)


def plain(name, *rest, **options):
    return modules.Transformer(bert(name), **options), modules.Pooling(32), *rest


def embedders():
    prompts = {"query": "find: ", "document": "text: "}
    embedder("roles", *plain("roles", query_length=12, document_length=30), prompts=prompts)
    shutil.copytree(ROOT / "roles", ROOT / "roles_on_torch")
    settings = ROOT / "roles_on_torch/sentence_bert_config.json"
    cutting = {"processing_kwargs": {"text": {"truncation": "only_first"}}}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | cutting))
    note_embedder("roles_on_torch")
    embedder("short", *plain("short", processing_kwargs={"text": {"max_length": 8}}))
    chat = modules.Transformer(qwen("templated", hf.Qwen3Model))
    embedder("templated", chat, modules.Pooling(32, "lasttoken"), prompts=prompts)
    qwen("bare_templated", hf.Qwen3ForCausalLM, card="feature-extraction")
    note_embedder("bare_templated")
    embedder("static", modules.StaticEmbedding(tokenizer(), embedding_dim=16), modules.Normalize())
    listed = ROOT / "static/modules.json"  # As model2vec writes it.
    listed.write_text(listed.read_text().replace('"path": ""', '"path": "."'))
    routes = {role: [modules.StaticEmbedding(tokenizer(), embedding_dim=8)] for role in prompts}
    strict = SentenceTransformer(modules=[modules.Router(routes, allow_empty_key=False)])
    strict.save(str(ROOT / "strict_router"), create_model_card=False)
    ANSWERS["strict_router"] = {":query": strict.encode_query(WITH_EMPTY)}
    static = modules.StaticEmbedding(tokenizer(), embedding_dim=32)
    embedder("router", modules.Router.for_query_document([static], list(plain("router_part"))))
    shutil.rmtree(ROOT / "router_part")
    embedder("words", modules.BoW(["hello", "berlin", "bank"]), modules.Dense(3, 4))
    embedder("convolved", *plain("convolved")[:1], modules.CNN(32, 4, [3]), modules.Pooling(4))
    left = byte_tokenizer(pad_token=END, padding_side="left")
    first = save("left_padded", hf.GPT2Model(hf.GPT2Config(**GPT2)), left)
    first = modules.Transformer(first, processing_kwargs={"text": {"max_length": 100}})
    embedder("left_padded", first, modules.Pooling(32), texts=TEXTS)
    bert("no_pooler", add_pooling_layer=False)
    note_embedder("no_pooler")
    config = hf.CLIPConfig(text_config=TEXT | {"eos_token_id": 3}, vision_config=VISION)
    seeing = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    both = hf.CLIPProcessor(seeing, tokenizer(model_input_names=["input_ids", "attention_mask"]))
    embedder("clip", modules.Transformer(save("clip", hf.CLIPModel(config), both)))


def rerankers():
    pairs = [(QUERY, document) for document in (*DOCUMENTS, "")]
    qwen("templated_ranker", hf.Qwen3ForSequenceClassification, num_labels=1)
    qwen("logit_ranker", hf.Qwen3ForCausalLM)
    qwen("bare_logit_ranker", hf.Qwen3ForCausalLM, card="text-ranking")
    qwen("parts_ranker", hf.Qwen3ForSequenceClassification, template=IN_PARTS, num_labels=1)
    for name in ("templated_ranker", "logit_ranker", "bare_logit_ranker", "parts_ranker"):
        if not name.startswith("bare"):
            CrossEncoder(str(ROOT / name)).save(str(ROOT / name), create_model_card=False)
        ANSWERS[name] = CrossEncoder(str(ROOT / name)).predict(pairs, batch_size=1)


def tagger():
    config = hf.GPT2Config(**GPT2, num_labels=3)
    path = save("tagger", hf.GPT2ForTokenClassification(config), byte_tokenizer())
    tagging = hf.pipeline("token-classification", path, aggregation_strategy="first")
    ANSWERS["tagger"] = [tagging(text) for text in ("Ada lives in Leeds", "Hello")]


class Graph(torch.nn.Module):
    """A transformer as other exporters save it, which may give its own vector second."""

    def __init__(self, model, is_pooled):
        super().__init__()
        self.model, self.is_pooled = model, is_pooled

    def forward(self, input_ids, attention_mask):
        given = {"input_ids": input_ids, "attention_mask": attention_mask}
        found = self.model(given)
        return found["token_embeddings"], *[found["sentence_embedding"]] * self.is_pooled


def write_graph(source, file, is_pooled=False):
    model = SentenceTransformer(str(ROOT / source), model_kwargs={"attn_implementation": "eager"})
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in range(2))
    names = ["last_hidden_state", *["sentence_embedding"] * is_pooled]
    sizes = [{0: "batch_size", 1: "sequence_length"}] * 2
    options = {"output_names": names, "dynamic_shapes": sizes, "verbose": False}
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(Graph(model, is_pooled).eval(), example, **options).save(file)


def graphs():
    """Repositories with ONNX files, all made from one model that pools by its first token."""
    first = modules.Transformer(bert("original"), max_seq_length=40)
    rest = modules.Pooling(32, "cls"), modules.Dense(32, 8), modules.Normalize()
    embedder("original", first, *rest, prompts={"query": "find: "})
    ANSWERS["first_token"] = SentenceTransformer(modules=[first, rest[0]]).encode(WITH_EMPTY)
    for name, is_pooled in (("copy", False), ("pooled_copy", True)):
        write_graph("original", ROOT / name / "onnx/model.onnx", is_pooled)
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            shutil.copy(ROOT / "original" / file, ROOT / name)
    for name, source in (("fresh_graph", "original"), ("stale_graph", "roles")):
        shutil.copytree(ROOT / "original", ROOT / name)
        write_graph(source, ROOT / name / "onnx/model.onnx")
        ANSWERS[name] = ANSWERS["original"]


def configured():
    """Note the answers of two models whose prompts and length are given when they are loaded."""
    options = {"prompts": CONFIGURED_PROMPTS, "default_prompt_name": "topic"}
    model = SentenceTransformer(str(ROOT / "original"), **options)
    model.max_seq_length = CONFIGURED_TOKENS
    encoders = {"": model.encode, ":query": model.encode_query, ":document": model.encode_document}
    ANSWERS["configured"] = {role: run(WITH_EMPTY, batch_size=1) for role, run in encoders.items()}

    scorer = hf.BertForSequenceClassification(hf.BertConfig(**TEXT, num_labels=1))
    path = save("ranker", scorer, tokenizer())
    ranker = CrossEncoder(path, max_length=CONFIGURED_TOKENS, **options)
    pairs = [("a b", document) for document in DOCUMENTS]
    ANSWERS["configured_ranker"] = {
        "default": ranker.predict(pairs, batch_size=1),
        "document": ranker.predict(pairs, batch_size=1, prompt_name="document"),
    }


def edit_weights(name, edit):
    file = ROOT / name / "model.safetensors"
    save_file(edit(load_file(file)), file, {"format": "pt"})


def poisoned(weights):
    """Only a text with the digit 7 as a word gets NaN."""
    table = next(key for key in weights if "word_embeddings" in key)
    weights[table][VOCABULARY["7"]] = torch.nan
    return weights


def faulty():
    def renamed(weights):
        return {key.replace("intermediate.dense", "mlp.up"): weights[key] for key in weights}

    def headless(weights):
        return {key: weights[key] for key in weights if not key.startswith("classifier")}

    bert("hollow")
    edit_weights("hollow", renamed)
    heads = {"ranker": hf.BertForSequenceClassification, "tagger": hf.BertForTokenClassification}
    for name, kind in heads.items():
        for prefix, edit in (("headless", headless), ("nan", poisoned)):
            save(f"{prefix}_{name}", kind(hf.BertConfig(**TEXT, num_labels=1)), tokenizer())
            edit_weights(f"{prefix}_{name}", edit)
    bert("nan_embedder")
    edit_weights("nan_embedder", poisoned)


if __name__ == "__main__":
    ROOT.mkdir()
    torch.manual_seed(0)
    for make in (embedders, rerankers, tagger, graphs, faulty, configured):
        make()
    (ROOT / "answers.json").write_text(json.dumps(ANSWERS, default=lambda value: value.tolist()))
