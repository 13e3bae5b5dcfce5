"""Opening a model with transformers, from its own files alone and with none of its own code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hub_folder import CannotOpen, Folder, Json, Overflow, Placement
from hub_length import fitting_tokens

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError
from triton_backend.host import card_bytes, remove_openmp_mark


def missing(module: str | None) -> ConfigError:
    return ConfigError(
        f"this model needs {module}. Install triton-transformers-backend-torch, "
        "or run pip install '.[transformers]' in the checkout."
    )


try:
    import torch
    import transformers
except ImportError as error:
    raise missing(error.name) from None

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
SAFELY: Json = {"trust_remote_code": False}
# Only training reads these, so many checkpoints leave them out.
TRAINING_WEIGHTS = re.compile(r"(^|\.)(masked_spec_embed|mask_token|num_batches_tracked)$")
POOLER = re.compile(r"(^|\.)pooler\.")
# These heads read the pooler.
POOLED_HEADS = re.compile(r"For(Sequence|Image)Classification|ForMultipleChoice")

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _half_of(gpu: int, folder: Folder) -> Any:
    """fp16 is the more exact, but a model that was trained in bf16 may need its range."""
    major, _ = torch.cuda.get_device_capability(gpu)
    if (folder.config.get("dtype") or folder.config.get("torch_dtype")) == "bfloat16":
        return torch.bfloat16 if major >= 8 else torch.float32
    return torch.float16 if major >= 7 else torch.float32


def place(placement: Placement, folder: Folder) -> tuple[Any, Any]:
    """The device and the dtype."""
    if placement.precision not in (*DTYPES, "auto"):
        raise ConfigError(f"PyTorch cannot run it in {placement.precision}. Add it again.")
    torch.set_num_threads(placement.threads)
    remove_openmp_mark()
    is_on_gpu = placement.gpu is not None and torch.cuda.is_available()
    if placement.gpu is not None and not is_on_gpu:
        fix = "Install triton-transformers-backend-torch-cuda, or use KIND_CPU."
        placement.give_up_gpu("this PyTorch cannot use CUDA", fix)
    if placement.gpu is None or not is_on_gpu:
        return torch.device("cpu"), DTYPES.get(placement.precision, torch.float32)
    torch.cuda.set_device(placement.gpu)
    dtype = DTYPES.get(placement.precision) or _half_of(placement.gpu, folder)
    return torch.device("cuda", placement.gpu), dtype


def watch_for_overflow(model: Any, placement: Placement) -> None:
    def watch(_model: Any, _inputs: Any, outputs: Any) -> None:
        if isinstance(first := outputs[0], torch.Tensor) and not first.isfinite().all():
            raise Overflow

    if placement.precision == "auto" and model.dtype == torch.float16:
        model.register_forward_hook(watch)


def memory_of(device: Any) -> int:
    """Return the bytes that a GPU has, or 0 for the CPU."""
    return card_bytes(device.index) if device.type == "cuda" else 0


def fitting_length(model: Any, folder: Folder, placement: Placement) -> int | None:
    """Return the length that a text may have here, or None for any, as with fused attention."""
    if getattr(model.config, "_attn_implementation", None) != "eager":
        return placement.max_tokens
    return fitting_tokens(folder, placement, memory_of(model.device))


def brief(error: BaseException | None) -> str:
    """Return a library's message as one short line."""
    return " ".join(str(error).split())[:500]


def _lacking(names: list[str]) -> ConfigError:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ConfigError(
        f"its checkpoint lacks the weights {', '.join(names[:3])}{more}, so it would answer at "
        "random. Run triton-runtime models add again, with a checkpoint that is whole, was "
        "trained for this task and needs no code of its own, or with the model's ONNX export."
    )


def _require_weights(model: Any, missing_keys: set[str]) -> None:
    """Refuse a model for which transformers has made up any weight that an answer depends on."""
    ignores_pooler = not POOLED_HEADS.search(type(model).__name__)
    parameters = dict(model.named_parameters())
    needed = []
    for name in sorted(missing_keys):
        if not (TRAINING_WEIGHTS.search(name) or (ignores_pooler and POOLER.search(name))):
            needed.append(name)
        elif name in parameters:
            # If it is read after all, the request then fails and gets no random answer.
            parameters[name].data.fill_(torch.nan)
    if needed:
        raise _lacking(needed)


def require_pooler(model: Any) -> None:
    """Refuse a model whose pooler is used, and was not in its checkpoint."""
    poolers = {name: one for name, one in model.named_parameters() if POOLER.search(name)}
    if absent := [name for name, weight in poolers.items() if weight.isnan().all()]:
        raise _lacking(absent)


@contextmanager
def opening(task: str) -> Iterator[None]:
    """Check the weights of each model that is loaded in the block, and explain any failure."""
    # Neither sentence-transformers nor a pipeline passes on what from_pretrained found missing.
    base = transformers.PreTrainedModel
    original = vars(base)["from_pretrained"]

    def checked(kind: Any, *arguments: Any, **options: Any) -> Any:
        wants_report = options.pop("output_loading_info", False)
        model, report = original.__func__(kind, *arguments, output_loading_info=True, **options)
        _require_weights(model, set(report["missing_keys"]))
        return (model, report) if wants_report else model

    base.from_pretrained = classmethod(checked)
    try:
        yield
    except (ImportError, KeyError, TypeError, ValueError, OSError) as error:
        reason = brief(error)
        if isinstance(error, KeyError):
            reason = f"one of its JSON files lacks the key {reason}, or names an unknown one"
        raise CannotOpen(f"its library cannot open it for {task}: {reason}") from None
    finally:
        base.from_pretrained = original


def open_pipeline(task: str, folder: Folder, placement: Placement) -> Any:
    """Return transformers' pipeline for the model."""
    device, dtype = place(placement, folder)
    with opening(task):
        pipeline = transformers.pipeline(
            task, str(folder.path), device=device, dtype=dtype, **SAFELY
        )
    watch_for_overflow(pipeline.model, placement)
    if tokenizer := pipeline.tokenizer:
        tokenizer.model_max_length = min(tokenizer.model_max_length, folder.max_tokens)
    return pipeline


class Positional(torch.nn.Module):  # type: ignore[misc]
    """A transformer that takes its tensors in order, and returns only its first output."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model = model
        model.config.use_cache = False
        self.inputs = ["input_ids", "attention_mask"]
        has_types = getattr(model.config, "type_vocab_size", 0) > 1
        if has_types and "token_type_ids" in tokenizer.model_input_names:
            self.inputs.append("token_type_ids")
        self.eval()

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self.inputs, tensors, strict=True)))[0]


def read_weights(file: Any) -> Tensors:
    """Of a small module, in either format and any precision."""
    from safetensors.torch import load_file

    is_pickle = file.suffix == ".bin"
    found = torch.load(file, "cpu", weights_only=True) if is_pickle else load_file(file)
    return {name: tensor.float().numpy() for name, tensor in found.items()}
