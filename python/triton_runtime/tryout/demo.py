"""The demo: `run` with the installed models, which it then tries one by one."""

import shlex
from collections.abc import Iterator, Sequence

from triton_runtime.client.http import Client
from triton_runtime.repository.example_file import has_example
from triton_runtime.repository.model import Model
from triton_runtime.tryout.examples import curl_arguments, try_model


def lines(gateway: Client, models: Sequence[Model], shows_requests: bool) -> Iterator[str]:
    """It tries those that are no ensemble's step, or that bring an example."""
    yield f"Triton {gateway.version()} is serving at {gateway.url()}\n"
    steps, requests = {step for model in models for step in model.step_names}, []
    for model in (one for one in models if one.name not in steps or has_example(one.path)):
        trial = try_model(gateway, model)
        yield f"{model.name}: " + "\n  ".join(trial.lines)
        requests.append(shlex.join(["curl", *curl_arguments(gateway, model.name, trial.request)]))
    if shows_requests:
        yield "\nTry:\n  " + "\n  ".join(requests) + "\n\nCtrl-C stops it."
