"""What the rules need of an ONNX file.

The resolver and `triton-serve` remember it, because importing onnx is a fifth of a server's start.
"""

import hashlib
import importlib.util
import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from triton_runtime.base.files import replacing, stamp
from triton_runtime.repository.onnx import Signature, Tensor

Summary = tuple[Signature, dict[str, int]]
"""With the least size of each external data file."""


def is_ort_format(path: Path) -> bool:
    """ONNX Runtime's own format, which we cannot read."""
    with path.open("rb") as file:
        return file.read(8).endswith(b"ORTM")


def _read(path: Path) -> Summary:
    from triton_runtime.repository.onnx import file as onnx_file

    graph = onnx_file.load(path)
    return onnx_file.signature(graph), onnx_file.external_sizes(graph)


def _stamps(path: Path) -> list[str]:
    """Of the file, and of the code that reads it."""
    spec = importlib.util.find_spec("onnx")
    readers = (Path(__file__).with_name("file.py"), Path((spec and spec.origin) or __file__))
    return [stamp(file.stat()) for file in (path, *readers)]


def summarize(path: Path, memory: Path | None) -> Summary:
    """`memory` is a cache directory. Raises Damaged."""
    if memory is None:
        return _read(path)
    note, stamps = memory / hashlib.sha256(os.fsencode(path.resolve())).hexdigest(), _stamps(path)
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        noted, sides, sizes = json.loads(note.read_bytes())
        if noted == stamps:
            tensors = (
                {
                    name: Tensor(one["data_type"], tuple(one["shape"]), frozenset(one["doubtful"]))
                    for name, one in side.items()
                }
                for side in sides.values()
            )
            return Signature(*tensors), sizes
    signature, sizes = _read(path)
    with suppress(OSError, TypeError), replacing(note) as draft:
        draft.write_text(json.dumps([stamps, asdict(signature), sizes], default=sorted))
    return signature, sizes
