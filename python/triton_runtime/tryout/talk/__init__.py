"""What the client commands do with a running server."""

from collections.abc import Sequence

from triton_runtime.base.errors import Error
from triton_runtime.client import Client, Restricted, model_route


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
