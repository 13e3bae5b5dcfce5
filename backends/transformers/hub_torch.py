"""Opening a model with transformers, from its own files alone and with none of its own code."""

from typing import Any

from hub_folder import Folder, Json, Placement
from numpy.typing import NDArray

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError
from triton_backend.host import remove_openmp_mark

try:
    import torch
    import transformers
except ImportError as error:
    raise ConfigError(
        f"this model needs {error.name}. Install triton-transformers-backend-torch, "
        "or run pip install '.[transformers]' in the checkout."
    ) from None

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
SAFELY: Json = {"trust_remote_code": False}

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def place(placement: Placement) -> tuple[Any, Any]:
    """The device and the dtype."""
    if placement.precision not in DTYPES:
        raise ConfigError(f"PyTorch cannot run it in {placement.precision}. Add it again.")
    torch.set_num_threads(placement.threads)
    remove_openmp_mark()
    is_on_gpu = placement.gpu is not None and torch.cuda.is_available()
    if placement.gpu is not None and not is_on_gpu:
        fix = "Install triton-transformers-backend-torch-cuda, or use KIND_CPU."
        placement.give_up_gpu("this PyTorch cannot use CUDA", fix)
    device = torch.device(f"cuda:{placement.gpu}" if is_on_gpu else "cpu")
    return device, DTYPES[placement.precision]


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


def open_forward(folder: Folder, placement: Placement, gives_logits: bool) -> tuple[Any, bool]:
    device, dtype = place(placement)
    model = Transformer(folder, gives_logits, dtype=dtype).to(device)

    def forward(batch: Tensors) -> NDArray[Any]:
        with torch.inference_mode():
            output = model(*(torch.from_numpy(batch[name]).to(device) for name in model.inputs))
        array: NDArray[Any] = output.float().cpu().numpy()
        return array

    return forward, device.type == "cuda"


def read_weights(file: Any) -> Tensors:
    """Of a small module, in either format and any precision."""
    from safetensors.torch import load_file

    is_pickle = file.suffix == ".bin"
    found = torch.load(file, "cpu", weights_only=True) if is_pickle else load_file(file)
    return {name: tensor.float().numpy() for name, tensor in found.items()}
