"""The flags that we add to Triton's command line for what its models are."""

from collections.abc import Iterator, Sequence

from triton_runtime.host import stubs
from triton_runtime.host.invocation import Invocation
from triton_runtime.repository.backends import backend_of, label
from triton_runtime.repository.model import Model

AUTO_COMPLETE_OFF = "--disable-auto-complete-config"
POOL_OPTION, SMALL_POOL = "thread-pool-size", 4
LOAD_THREADS = "--model-load-thread-count"


def _has_only_our_stubs(models: Sequence[Model]) -> bool:
    """Return whether some run in a stub, and none with code that we did not write."""
    backends = [backend_of(model) for model in models if model.runs_in_stub]
    is_known = all(model.target.backends is not None for model in models)
    is_ours = all(one.uses_stub != "never" and not one.runs_model_code for one in backends)
    return bool(backends) and is_known and is_ours


def tuning_flags(
    models: Sequence[Model] | None,
    flags: Invocation,
    is_supervised: bool,
    expects_more: bool = False,
) -> Iterator[str]:
    """Yield the flags that save time and threads, for these models. None stands for any.

    With `expects_more`, the instance pool may add others. It can complete their configs itself.
    """
    # Auto-complete starts and stops one more stub for each model, which is most of a start.
    is_chosen = flags.values("--strict-model-config") or flags.values(AUTO_COMPLETE_OFF)
    if models and not is_chosen and not any(model.needs_auto_complete for model in models):
        yield AUTO_COMPLETE_OFF
    # Triton keeps 32 threads for each stub, for the calls that a model's code makes to others.
    is_pool_idle = models and not expects_more and _has_only_our_stubs(models)
    if is_pool_idle and not flags.backend_option(POOL_OPTION):
        yield f"--backend-config=python,{POOL_OPTION}={SMALL_POOL}"
    if is_supervised and not flags.backend_option(stubs.REGION_OPTION):
        yield f"--backend-config=python,{stubs.REGION_OPTION}={stubs.REGION_PREFIX}"


def one_at_a_time_flags(starting: Sequence[Model], flags: Invocation) -> Iterator[str]:
    """Have Triton load its models one at a time if several measure the same free memory."""
    language_models = [model for model in starting if model.config and label(model) == "vllm"]
    if len(language_models) > 1 and not flags.values(LOAD_THREADS):
        yield f"{LOAD_THREADS}=1"
