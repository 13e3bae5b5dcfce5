"""Loading each kind of PyTorch model into something that we can call."""

import importlib.util
import inspect
import sys
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch_options import Options

from triton_backend.config import ConfigError
from triton_backend.instance import Instance

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Argument:
    name: str
    is_required: bool = True
    is_dict: bool = False


@dataclass(frozen=True)
class Program:
    call: Callable[..., Any]
    device: Any
    """Where its inputs go."""
    arguments: Sequence[Argument]
    """For an exported one, the leaves of `structure`."""
    structure: Any = None
    """How torch.export nests its arguments and keywords."""
    takes_more: bool = False


def _members(file: str) -> list[str]:
    if not zipfile.is_zipfile(file):
        return []
    with zipfile.ZipFile(file) as archive:
        return archive.namelist()


def _import_operators(file: str, members: list[str]) -> None:
    """NVIDIA's backend always has torchvision's, which take seconds to import."""
    with zipfile.ZipFile(file) as archive:
        code = (archive.read(name) for name in members if name.endswith((".py", ".json")))
        if any(b"ops.torchvision." in text for text in code):
            try:
                importlib.import_module("torchvision")
            except ImportError:
                raise ConfigError(f"{file} uses torchvision's operators. Install it.") from None


def _script(file: str, options: Options) -> Program:
    if not hasattr(torch.jit, "load"):
        cause = f"{file} is TorchScript, which PyTorch {torch.__version__} cannot load."
        raise ConfigError(f"{cause} Put the line torch<2.16 in the model's requirements.txt.")
    module = torch.jit.load(file, map_location=options.device).eval()
    arguments = [
        Argument(one.name, not one.has_default_value(), one.type.kind() == "DictType")
        for one in module.forward.schema.arguments[1:]
    ]
    return Program(module, options.device or CPU, arguments)


def _exported(file: str, options: Options) -> Program:
    from torch.export.passes import move_to_device_pass

    program = torch.export.load(file)
    if options.device:
        program = move_to_device_pass(program, options.device)
    # An argument that was no tensor at the export is a constant, which no config can name.
    arguments = [Argument(str(name)) for name in program.graph_signature.user_inputs]
    return Program(program.module(), options.device or CPU, arguments, program.call_spec.in_spec)


def _compiled_ahead(file: str, options: Options) -> Program:
    from torch._inductor import aoti_load_package

    device = options.device or CPU
    package = aoti_load_package(file, device_index=-1 if device.index is None else device.index)
    structure = pytree.treespec_loads(package.loader.get_call_spec()[0])
    arguments = [Argument(f"INPUT__{index}") for index in range(structure.num_leaves)]
    return Program(package, device, arguments, structure)


def _module_class(file: Path) -> Any:
    """Of several, NVIDIA's backend takes the first by name."""
    spec = importlib.util.spec_from_file_location("triton_model", file)
    assert spec is not None
    assert spec.loader is not None
    sys.path.append(str(file.parent))
    sys.modules[spec.name] = code = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    for _, found in inspect.getmembers(code, inspect.isclass):
        if issubclass(found, torch.nn.Module) and not found.__module__.startswith("torch."):
            return found
    raise ConfigError(f"{file} has no subclass of torch.nn.Module. Define the model as one.")


def _from_code(file: Path, options: Options) -> Program:
    module = _module_class(file)()
    if (weights := file.with_suffix(".pt")).exists():
        module.load_state_dict(torch.load(weights, options.device, weights_only=True))
    module = (module.to(options.device) if options.device else module).eval()
    device = options.device or next((weight.device for weight in module.parameters()), CPU)
    parameters = inspect.signature(module.forward).parameters.values()
    arguments = [
        Argument(one.name, one.default is one.empty, "dict" in str(one.annotation).lower())
        for one in parameters
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]
    call = module if options.compilation is None else torch.compile(module, **options.compilation)
    return Program(call, device, arguments, takes_more=len(arguments) < len(parameters))


def load_program(instance: Instance, options: Options) -> Program:
    for library in instance.config.get("model_operations", {}).get("op_library_filename", []):
        torch.ops.load_library(instance.library(library))
    # Triton leaves the file's name empty only for a config that says runtime: "model.py".
    file = instance.file(*([] if instance.file_name else ["model.py"]), "model.pt", "model.pt2")
    if file.endswith(".py"):
        return _from_code(Path(file), options)
    members = _members(file)
    if any("/aotinductor/" in name for name in members):
        return _compiled_ahead(file, options)
    for sign, load in (("constants.pkl", _script), (".json", _exported)):
        if any(name.endswith(sign) for name in members):
            _import_operators(file, members)
            return load(file, options)
    raise ConfigError(
        f"{file} is neither TorchScript nor a torch.export archive. Save it with torch.jit.save or "
        'torch.export.save, or else put its class in model.py and add runtime: "model.py".'
    )
