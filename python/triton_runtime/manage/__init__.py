"""Looking after the model store."""

from collections.abc import Mapping

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.store.models import ModelStore
from triton_runtime.store.records import Record


def record_of(name: str, records: Mapping[str, Record], store: ModelStore) -> Record:
    if name not in records:
        hint = did_you_mean(name, records) or (
            " Check TRITON_MODEL_REPOSITORY and TRITON_MODEL_STATE_DIR, or add it."
        )
        raise Error(f"the model store has published no {name!r} in {store.repository}.{hint}")
    return records[name]
