"""Reading a source that is in Hugging Face's layout."""

import re

from triton_runtime.base.errors import Error
from triton_runtime.base.text import MAX_JSON_BYTES, BadFile, Json, read_object
from triton_runtime.models.recipes.layout import Tools, require_real_file
from triton_runtime.models.sources.listing import Listing
from triton_runtime.repository.findings import names_text

SUPPORT_FILE = re.compile(
    r"(config|generation_config|\w*quant\w*_config|\w*processor_config|added_tokens|vocab|merges"
    r"|tokenizer(_config)?|special_tokens_map|chat_template)\.(json|txt|jinja)|[^/]+\.(model|tiktoken)"
)
WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def read_json(listing: Listing, path: str, tools: Tools) -> Json:
    if (file := listing.files.get(path)) is None or file.size > MAX_JSON_BYTES:
        return {}
    try:
        return read_object(require_real_file(tools.download(file), file.name))
    except BadFile:
        raise Error(f"{file.name} is not a JSON object. Repair it.") from None


def architectures(config: Json) -> list[str]:
    listed = config.get("architectures")
    return list(map(str, listed)) if isinstance(listed, list) else []


def continues_text(config: Json) -> bool:
    """Whether it is a decoder of text, which may take images or sound beside its prompt."""
    names = architectures(config)
    if any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names):
        return True
    # Whisper, T5 and image captioners have this ending too. Their decoder reads an encoder.
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else {}
    reads_encoder = any(part.get("is_encoder_decoder") for part in (config, text))
    return (
        any(name.endswith("ForConditionalGeneration") for name in names)
        and not config.keys().isdisjoint(("text_config", "vision_config", "thinker_config"))
        and not (reads_encoder or text.get("is_decoder"))
    )


def torch_weights(listing: Listing, tools: Tools) -> list[str]:
    """In one format: many repositories have the same weights in several."""
    for name in WEIGHTS:
        index = f"{name}.index.json"
        shards = read_json(listing, index, tools).get("weight_map")
        if isinstance(shards, dict):
            needed = sorted(set(map(str, shards.values())))
            if missing := [shard for shard in needed if shard not in listing.files]:
                url = listing.origin.url
                raise Error(f"{url} lacks {names_text(missing)}, of {index}. Add them.")
            return [index, *needed]
        if name in listing.files:
            return [name]
    return [path for path in listing.files if re.fullmatch(r"[^/]+\.safetensors", path)]
