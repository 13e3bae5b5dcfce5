"""What the client commands do with a running server."""

from collections.abc import Iterator, Sequence

from triton_runtime.base.errors import Error, Problems
from triton_runtime.client.http import Client, Restricted, model_route
from triton_runtime.client.models import ModelClient


def loaded_models(client: Client) -> list[str]:
    """Without those that are only an ensemble's steps."""
    try:
        names = {entry["name"] for entry in client.index() if entry.get("state") == "READY"}
    except Restricted:
        raise Error(
            "listing the models needs a key. Set TRITON_ADMIN_KEY, or TRITON_MODEL."
        ) from None
    configs = [client.call(model_route(name, "config")) for name in names]
    steps = (step for one in configs for step in one.get("ensemble_scheduling", {}).get("step", ()))
    return sorted(names - {step["model_name"] for step in steps})


def only(names: Sequence[str]) -> str:
    if len(names) != 1:
        known = ", ".join(names) or "no model"
        raise Error(f"the server has {known}. Choose one with --model or TRITON_MODEL.")
    return names[0]


def find_model(client: Client, name: str | None) -> ModelClient:
    return ModelClient.find(client, name or only(loaded_models(client)))


def smoke(client: Client, chosen: str | None, text: str | None) -> Iterator[str]:
    """A line for each model that answers. Raises at the end if any did not."""
    if not (names := [chosen] if chosen else loaded_models(client)):
        raise Error("the server has no model. Load one first.")
    problems = Problems()
    for name in names:
        try:
            yield f"{name}: {ModelClient.find(client, name).try_once(text)}"
        except Error as error:
            problems.add(f"{name}: {error}")
    problems.raise_any()
