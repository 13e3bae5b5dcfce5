"""A source whose location is known, as a path or a URL."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import directories_in
from triton_runtime.deployment import SourceSpec
from triton_runtime.models.recipes.onnx import USUAL_GRAPHS
from triton_runtime.models.store.origin import FORMS, HUB_REPOSITORY, Origin
from triton_runtime.models.store.records import Choices


@dataclass(frozen=True)
class Pin:
    """A Hub model that a project has pinned."""

    models: Path
    """The package's `models/`, whose files replace those that the recipe would write."""
    fetched: frozenset[str]
    """The paths below `models` that come from the Hub."""
    pooling: str | None = None
    """That of a pin which lists no modules. Unlike a choice, it is not in the store's key."""


@dataclass(frozen=True)
class Source:
    origin: Origin
    given_name: str | None = None
    choices: Choices = Choices()  # noqa: RUF009
    pin: Pin | None = None

    @classmethod
    def of(cls, spec: SourceSpec, installed: Callable[[], Path]) -> "Source":
        """Find a source. `installed` gives the repository whose models go by their names alone."""
        text = spec.location
        if "://" in text or not text or (spec.path and os.path.lexists(text)):
            return cls(Origin.parse(text), spec.name, spec.choices)
        known = {} if "/" in text else directories_in(installed())
        if text in known:
            return cls(Origin.parse(str(known[text])), spec.name, spec.choices)
        is_id = "/" in text and re.fullmatch(HUB_REPOSITORY, text)
        hint = f" For the Hub's, give hf://{text}." if is_id else did_you_mean(text, known)
        raise Error(f"{text} does not exist.{hint or f' {FORMS}'}")

    @property
    def path(self) -> Path | None:
        return Path(self.origin.url) if self.origin.source == "local" else None

    @property
    def own_choices(self) -> tuple[str, ...]:
        """The names of the choices in its table. A pin's have had their effect already."""
        return () if self.pin else tuple(self.choices.given)

    @property
    def name(self) -> str:
        whole = f"{self.origin.root}/{self.origin.path}".strip("/")
        for usual in reversed(USUAL_GRAPHS):
            whole = whole.removesuffix(f"/{usual}")
        last = PurePosixPath(whole).name.removesuffix(".onnx")
        return self.given_name or re.sub(r"[^\w.-]+", "_", last, flags=re.A).lstrip(".") or "model"
