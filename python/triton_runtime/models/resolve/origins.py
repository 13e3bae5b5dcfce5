"""Where the settings say that a model is."""

from contextlib import suppress
from dataclasses import replace

from triton_runtime.base.errors import Error
from triton_runtime.models.store.origin import HUB_SOURCES, Origin
from triton_runtime.models.store.records import Record
from triton_runtime.settings import ModelChoice

REMOTE_SOURCES = ("r2", *HUB_SOURCES)


def configured(source: str, name: str, choice: ModelChoice) -> Origin:
    if source == "r2":
        if choice.bucket is None or choice.prefix is None:
            raise Error("R2_BUCKET and R2_MODELS_PREFIX are not both set.")
        bucket = choice.bucket.removeprefix("s3://").rstrip("/")
        return Origin.in_bucket(bucket, f"{choice.prefix}/{name}")
    if not (choice.model_id or choice.organization):
        raise Error("neither TRITON_MODEL_ID nor TRITON_MODEL_ORG is set.")
    return Origin.on_hub(
        source, choice.model_id or f"{choice.organization}/{name}", choice.revision
    )


def _as_asked(origin: Origin, choice: ModelChoice) -> Origin:
    """By the variables that describe this one model, which alone can overrule `models add`."""
    if not origin.is_on_hub:
        return origin
    revision = choice.revision or origin.revision
    return replace(origin, root=choice.model_id or origin.root, revision=revision)


def followed(name: str, record: Record, choice: ModelChoice) -> Origin | None:
    """Where a stored model's updates come from. None if the settings now ask for another."""
    origin, named = record.origin, []
    if record.is_held:
        return origin
    for source in () if record.was_added else set(choice.sources) & set(REMOTE_SOURCES):
        with suppress(Error):
            named.append(configured(source, name, choice))
    same = [found for found in named or [_as_asked(origin, choice)] if found.same_place(origin)]
    if origin.source in (found.source for found in same):
        return origin
    return same[0] if same else None
