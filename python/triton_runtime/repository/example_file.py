"""A model's `example.json`: a request to send it, or sentences for it to rank."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from triton_runtime.base.errors import Error
from triton_runtime.base.manual import page
from triton_runtime.base.text import Json, read_object

FILE = "example.json"


class _ExampleInput(BaseModel, extra="allow"):
    name: str
    datatype: str
    shape: list[int]
    data: list[Any]


class ExampleRequest(BaseModel):
    format: Literal[1] = 1
    inputs: list[_ExampleInput]
    parameters: dict[str, bool | int | float | str] = {}
    outputs: Any = None

    @property
    def request(self) -> Json:
        return self.model_dump(include={"inputs", "parameters"}, exclude_unset=True)

    @property
    def expected(self) -> Json:
        """In a plain KServe request the outputs are a list, of names alone."""
        return self.outputs if isinstance(self.outputs, dict) else {}


class ExampleRanking(BaseModel):
    format: Literal[1] = 1
    query: str
    closest: str
    others: list[str]


def has_example(model: Path) -> bool:
    return (model / FILE).exists()


def read_example(model: Path) -> ExampleRequest | ExampleRanking:
    fields = read_object(path := model / FILE)
    try:
        return (ExampleRanking if "query" in fields else ExampleRequest).model_validate(fields)
    except ValidationError as error:
        place, cause = ".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"]
    raise Error(f"{path.resolve()}: {place}: {cause}. {page('models')} has the format.")
