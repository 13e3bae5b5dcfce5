"""Opening a model with transformers, from its own files alone and with none of its own code."""

from typing import Any

from hub_folder import Folder, Json, Overflow, Placement

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError
from triton_backend.host import remove_openmp_mark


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
        if isinstance(first := outputs[0], torch.Tensor) and first.isnan().any():
            raise Overflow

    if placement.precision == "auto" and model.dtype == torch.float16:
        model.register_forward_hook(watch)


def tokenizer_text(folder: Folder) -> str:
    """As tokenizer.json, whatever files it is made from."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder.path, **SAFELY)
    return str(tokenizer.backend_tokenizer.to_str())


class Transformer(torch.nn.Module):  # type: ignore[misc]
    """With one output, and only the inputs that it takes."""

    def __init__(self, folder: Folder, gives_logits: bool, **options: Any) -> None:
        super().__init__()
        config = transformers.AutoConfig.from_pretrained(folder.path, **SAFELY)
        config.use_cache = False
        if gives_logits:
            kind = transformers.AutoModelForSequenceClassification
        elif config.is_encoder_decoder or "Encoder" in str(config.architectures):
            kind = transformers.AutoModelForTextEncoding
        else:
            kind = transformers.AutoModel
        self.model = kind.from_pretrained(folder.path, config=config, **SAFELY, **options)
        self.inputs = ["input_ids", "attention_mask"]
        self.inputs += ["token_type_ids"] * (folder.config.get("type_vocab_size", 0) > 1)
        self.eval()

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self.inputs, tensors, strict=True)))[0]


def read_weights(file: Any) -> Tensors:
    """Of a small module, in either format and any precision."""
    from safetensors.torch import load_file

    is_pickle = file.suffix == ".bin"
    found = torch.load(file, "cpu", weights_only=True) if is_pickle else load_file(file)
    return {name: tensor.float().numpy() for name, tensor in found.items()}
