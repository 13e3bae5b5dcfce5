"""What scripts/ runs from a checkout: set up tools, fetch pinned inputs, build and lock.

It starts on the host's Python 3.10 or later with the standard library alone. A module that needs
more is imported only after `bootstrap.activate()`.
"""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
# Environments record their own path, which must not be through a link that may go.
CACHE = (USER_CACHE / "triton-runtime-dev").resolve()
