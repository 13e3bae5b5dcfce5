"""What the client commands do with a running server."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from triton_runtime.base.errors import Error, Problems
from triton_runtime.base.text import Json
from triton_runtime.client.http import Client, Restricted, model_route
from triton_runtime.client.models import ModelClient

PERCENTILES = (50, 95, 99)


def loaded_models(client: Client) -> list[str]:
    """Without those that are only an ensemble's steps."""
    try:
        names = {entry["name"] for entry in client.index() if entry.get("state") == "READY"}
    except Restricted:
        advice = "Set TRITON_ADMIN_KEY, or TRITON_MODEL."
        raise Error(f"listing the models needs a key. {advice}") from None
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


def measure(ask: Callable[[], object], count: int, concurrent: int) -> Json:
    def timed(_: int) -> float | Error:
        start = time.perf_counter()
        try:
            ask()
        except Error as error:
            return error
        return time.perf_counter() - start

    ask()  # A fault that every request would have is reported once, and the model warms up.
    start = time.perf_counter()
    with ThreadPoolExecutor(concurrent) as pool:
        outcomes = list(pool.map(timed, range(count)))
    seconds = time.perf_counter() - start
    times = sorted(outcome for outcome in outcomes if isinstance(outcome, float))
    errors = [str(outcome) for outcome in outcomes if isinstance(outcome, Error)]
    return {
        "requests": count,
        "concurrent": concurrent,
        "failed": len(errors),
        "first_error": errors[0] if errors else None,
        "requests_per_second": round(len(times) / seconds, 2),
        **{
            f"p{rank}_ms": round(1000 * times[math.ceil(len(times) * rank / 100) - 1], 2)
            if times
            else None
            for rank in PERCENTILES
        },
    }
