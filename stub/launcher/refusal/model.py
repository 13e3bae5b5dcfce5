"""Stands in for a model that cannot start, because Triton waits for ever if its stub just exits."""

import os

raise RuntimeError(os.environ["_TRITON_STUB_REFUSAL"])
