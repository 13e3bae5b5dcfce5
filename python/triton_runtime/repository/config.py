"""From config.pbtxt to a model's `config`."""

from typing import Any

from triton_runtime.base.errors import closest
from triton_runtime.base.text import BadFile, encode_text, read_small
from triton_runtime.repository import encoding, syntax, template
from triton_runtime.repository.binding import Binder
from triton_runtime.repository.findings import Rewrite
from triton_runtime.repository.model import Model
from triton_runtime.repository.schema import schema
from triton_runtime.repository.target import Target


def _read(model: Model) -> bytes | None:
    """Empty when there is no config, and None after a fault."""
    backends = model.target.template_backends
    if backends and (model.path / template.TEMPLATE).exists():
        model.config_path = model.path / template.TEMPLATE
        return template.expand(model.path, backends)
    try:
        return read_small(model.config_path) if model.config_path.exists() else b""
    except BadFile as error:
        model.error(error.path, error.cause, error.fix)
        return None


def read_config(model: Model) -> None:
    def fault(line: int, cause: str, fix: str) -> None:
        model.error((), cause, fix, line=line)

    if (raw := _read(model)) is None:
        return
    try:
        cleaned = encoding.clean(raw)
        repair = Rewrite(model.config_path, encode_text(cleaned.text))
        for line, cause, fix in cleaned.faults:
            model.error((), cause, fix, line=line, repair=repair)
        tree = syntax.parse(cleaned.text)
    except syntax.Malformed as error:
        fault(error.line, error.cause, error.fix)
        return
    config, binder = schema().ModelConfig(), Binder(model.target.version, fault)
    binder.fill(config, tree)
    model.config = config if binder.is_faithful else None
    model.text = cleaned.text
    model.lines = binder.lines if cleaned.keeps_lines else {}


def parse_config(raw: bytes, target: Target) -> Any:
    """Return a config's `ModelConfig`, or None if it has faults that only its author can repair."""
    faults: list[object] = []
    try:
        tree = syntax.parse(encoding.clean(raw).text)
    except syntax.Malformed:
        return None
    config, binder = schema().ModelConfig(), Binder(target.version, lambda *one: faults.append(one))
    binder.fill(config, tree)
    return None if faults else config


def config_advice(model: Model) -> str:
    """For a model with no config: where one seems to have gone, as a sentence or nothing."""
    if model.config_path.exists():
        return ""
    if (model.path / template.TEMPLATE).exists():
        return f" Triton does not read {template.TEMPLATE}; triton-setup-models expands it."
    if named := next(model.path.glob("configs/*.pbtxt"), None):
        return f" Triton reads {named.name} only with --model-config-name={named.stem}."
    if misplaced := next(model.path.glob("[0-9]*/config.pbtxt"), None):
        return f" Move {misplaced} up beside the version directories."
    names = (path.name for path in model.path.iterdir())
    if misnamed := closest("config.pbtxt", names):
        return f" Rename {misnamed} to config.pbtxt."
    return ""


def undeclared(model: Model) -> tuple[str, str] | None:
    """The start of a cause, and a fix, if the config has no inputs or no outputs."""
    config = model.config
    if (config.input and config.output) or not config.backend or not model.served:
        return None
    lacking = " or ".join(side for side in ("input", "output") if not getattr(config, side))
    cause = f"it declares no {lacking}" if model.config_path.exists() else "it is missing"
    return cause, f"Declare the inputs and outputs in config.pbtxt.{config_advice(model)}"
