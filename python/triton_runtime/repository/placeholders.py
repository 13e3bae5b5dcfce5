"""What a failed transfer leaves in place of a file."""

from pathlib import Path

from triton_runtime.repository.model import Model

LFS_POINTER = b"version https://git-lfs"


def check_not_placeholder(model: Model, file: Path) -> bool:
    """Whether it may be the real thing, rather than what a failed transfer leaves."""
    with file.open("rb") as opened:
        start = opened.read(64)
    if start.startswith(LFS_POINTER):
        model.error(file, "it is a Git LFS pointer, not the file itself.", "Run git lfs pull.")
    elif not start:
        model.error(file, "it is empty.", "Copy or export it again.")
    elif start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        model.error(file, "it is a web page, not a model.", "Download the file itself.")
    else:
        return True
    return False
