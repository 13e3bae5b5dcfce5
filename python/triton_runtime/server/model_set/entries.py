"""One model as its source offers it."""

from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.models.store.records import Generation
from triton_runtime.models.store.shelf import Shelved, Tree, mirror_model


class NotStored(Error):
    """A source would have to be fetched or prepared, and the gatherer may do neither."""


@dataclass(frozen=True)
class Entry:
    content: Shelved
    """Its directory, or a tree of links to its files. Both follow later edits."""
    place: str
    """What the user would call its directory."""
    generation: Generation | None = None
    """Its record, if it is from the model store."""
    can_link: bool = True
    """Whether Triton can load it through links. If not, it always gets a snapshot."""

    @property
    def hub_id(self) -> str | None:
        origin = self.generation and self.generation.origin
        return origin.identity if origin and origin.is_on_hub else None

    def tree(self) -> Tree:
        """Return its content as a new tree of real directories with links in them."""
        if isinstance(self.content, Path):
            return mirror_model(self.content)
        return dict(self.content)


def clash_text(name: str) -> str:
    return f"two models are called {name}. Give one another name, as in NAME=SOURCE."
