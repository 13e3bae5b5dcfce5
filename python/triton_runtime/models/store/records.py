"""What the store has published in one repository, and what came before."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.formats import Format
from triton_runtime.base.text import Json
from triton_runtime.models.store.origin import Origin

FORMAT = Format(1)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Choices:
    """What the user asked of a recipe. None leaves it to the recipe."""

    task: str | None = None
    engine: str | None = None
    precision: str | None = None
    pooling: str | None = None

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value}

    @property
    def for_new_model(self) -> "Choices":
        """Return these choices for a model that is not stored yet, whose files tell its task."""
        return replace(self, task=self.task or "auto")

    def over(self, earlier: "Choices") -> "Choices":
        """A task that has been told once is not told again."""
        is_settled = self.task == "auto" and earlier.task
        return replace(earlier, **(replace(self, task=None) if is_settled else self).given)


@dataclass(frozen=True)
class RecipeId:
    name: str
    version: int
    choices: Choices = field(default=Choices(), compare=False)
    """Updates repeat them."""

    @classmethod
    def from_fields(cls, fields: Json) -> "RecipeId":
        rest = dict(fields)
        return cls(rest.pop("name"), rest.pop("version"), Choices(**rest))

    def fields(self) -> Json:
        return {"name": self.name, "version": self.version, **self.choices.given}


@dataclass(frozen=True)
class Generation:
    """One content of a model."""

    sha256: str
    origin: Origin
    """With the commit that its revision stood for."""
    listing_sha256: str
    published_at: str
    recipe: RecipeId | None = None
    """None if the release that stored it kept no record of that."""


@dataclass(frozen=True)
class Record:
    origin: Origin
    """Where updates come from."""
    generations: tuple[Generation, ...]
    """The published one is last."""
    strategy: str
    brought_by: str
    """The model that was asked for: this one, or an ensemble that it is a step of."""
    was_added: bool
    """By `models add`, and not by the resolver."""
    is_held: bool = False

    @property
    def current(self) -> Generation:
        return self.generations[-1]

    def with_generation(self, new: Generation) -> "Record":
        """The same content again only updates where it came from."""
        if self.generations and new.sha256 == self.current.sha256:
            new = replace(new, published_at=self.current.published_at)
            return replace(self, generations=(*self.generations[:-1], new))
        return replace(self, generations=(*self.generations, new))


def _record(fields: Json, recipes: Json) -> Record:
    def generation(found: Json) -> Generation:
        recipe = recipes.get(found["sha256"])
        own: Json = {"origin": Origin(**found["origin"])}
        own["recipe"] = recipe and RecipeId.from_fields(recipe)
        return Generation(**found | own)

    generations = tuple(map(generation, fields["generations"]))
    return replace(Record(**fields), origin=Origin(**fields["origin"]), generations=generations)


@dataclass(frozen=True)
class Pending:
    """A record that is true once the repository's entry leads to the directory with this inode.

    It is written before the swap, so a crash at any moment leaves one record that is true.
    """

    record: Record
    inode: int


@dataclass(frozen=True)
class Ledger:
    repository: str
    """For messages."""
    records: Mapping[str, Record]
    pending: Mapping[str, Pending]

    @classmethod
    def read(cls, path: Path) -> "Ledger":
        try:
            fields = FORMAT.read(path)
            recipes = fields.get("recipes", {})
            pending = {
                name: Pending(_record(found["record"], recipes.get(name, {})), found["inode"])
                for name, found in fields["pending"].items()
            }
            records = {n: _record(one, recipes.get(n, {})) for n, one in fields["records"].items()}
            return cls(fields["repository"], records, pending)
        except (FileNotFoundError, NotADirectoryError):
            return cls("", {}, {})
        except (KeyError, TypeError, AttributeError):
            raise Error(f"{path} is damaged. Restore it, or remove it and add again.") from None

    def write(self, path: Path) -> None:
        """Recipes have a key of their own, since a release from before them refuses a new field."""
        fields: Json = asdict(self) | {"recipes": {}}
        pending = ((name, found["record"]) for name, found in fields["pending"].items())
        for name, record in (*fields["records"].items(), *pending):
            for generation in record["generations"]:
                if recipe := generation.pop("recipe"):
                    flat = RecipeId(**recipe | {"choices": Choices(**recipe["choices"])}).fields()
                    fields["recipes"].setdefault(name, {})[generation["sha256"]] = flat
        FORMAT.write(path, fields)

    def arrived(self, repository: Path) -> dict[str, Record]:
        """The pending records that have come true."""
        return {
            name: found.record
            for name, found in self.pending.items()
            if (repository / name).is_dir() and (repository / name).stat().st_ino == found.inode
        }
