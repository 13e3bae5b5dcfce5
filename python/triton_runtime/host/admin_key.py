"""The key that opens Triton's administration APIs."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.base.text import read_text
from triton_runtime.settings import Access
from triton_runtime.settings.kinds import KEY

HEADER = "admin-key"


def key_file(settings: Access, store: Path) -> Path:
    return settings.key_file or store / "admin.key"


def read(file: Path) -> str:
    try:
        return KEY.parse(read_text(file))
    except ValueError:
        raise Error(f"{file} holds no key. Write {KEY.allowed}, or remove the file.") from None


def headers(settings: Access, store: Path) -> dict[str, str]:
    """What a client sends."""
    with suppress(OSError):  # There is no file, or it is another user's.
        return {HEADER: settings.key or read(key_file(settings, store))}
    return {}


def read_or_create(file: Path) -> str:
    """It lasts, so that the operator's scripts still work after a restart."""
    if not file.exists():
        draft = file.with_name(f".{file.name}.{os.getpid()}")
        write_atomically(draft, f"{secrets.token_hex(24)}\n".encode())
        with suppress(FileExistsError):  # Two servers that start at once must agree.
            file.hardlink_to(draft)
        draft.unlink()
    return read(file)
