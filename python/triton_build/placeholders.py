"""Conda compiles a long path into some files, for the installer to overwrite."""

import re


def fill_placeholder(content: bytes, placeholder: bytes, prefix: bytes, binary: bool) -> bytes:
    """In a binary each C string is padded to keep its length."""
    if not binary:
        return content.replace(placeholder, prefix)
    return re.sub(
        re.escape(placeholder) + rb"[^\0]*",
        lambda found: found[0].replace(placeholder, prefix).ljust(len(found[0]), b"\0"),
        content,
    )
