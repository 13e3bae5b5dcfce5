"""StringNormalizer opens a locale by name, usually en_US.UTF-8, which few servers have."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The operator only changes case, which is alike in every language but Turkish and Azeri.
MISSING = re.compile(r"Failed to construct locale with name: ?(?!tr_|az_)(\w[\w.@-]*)")
STAND_IN = Path(sys.prefix, "locale/C.utf8")


def with_any_locale(open_session: Callable[[], Any], tried: frozenset[str] = frozenset()) -> Any:
    """One that the host lacks is played by ours, for as long as the session takes to open."""
    try:
        return open_session()
    except Exception as error:
        if not (found := MISSING.search(str(error))) or found[1] in tried:
            raise
    import tempfile  # It brings the compression libraries into every stub.

    before = os.environ.get("LOCPATH", "")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, found[1]).symlink_to(STAND_IN)
        os.environ["LOCPATH"] = f"{directory}:{before}".rstrip(":")
        try:
            return with_any_locale(open_session, tried | {found[1]})
        finally:
            os.environ["LOCPATH"] = before
