"""What the rules need of an ONNX file.

The resolver and `triton-serve` remember it, because importing onnx is a fifth of a server's start.
"""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_runtime.base.files import replacing, source_of, stamp
from triton_runtime.base.text import Json
from triton_runtime.repository.onnx import Demands, Signature, Tensor


@dataclass(frozen=True)
class Summary:
    signature: Signature
    external_sizes: dict[str, int]
    """The least size of each external data file."""
    demands: Demands


def is_ort_format(path: Path) -> bool:
    """ONNX Runtime's own format, which we cannot read."""
    with path.open("rb") as file:
        return file.read(8).endswith(b"ORTM")


def remembered(
    subject: Path, sources: Sequence[Path], memory: Path | None, learn: Callable[[], Json]
) -> Json:
    """What `learn` gives, until one of the `sources` changes. `memory` is a cache directory."""
    if memory is None:
        return learn()
    note = memory / hashlib.sha256(os.fsencode(subject.resolve())).hexdigest()
    stamps = [stamp(file.stat()) for file in sources]
    with suppress(OSError, ValueError, TypeError):
        noted, found = json.loads(note.read_bytes())
        if noted == stamps:
            return dict(found)
    found = learn()
    with suppress(OSError, TypeError), replacing(note) as draft:
        draft.write_text(json.dumps([stamps, found], default=sorted))
    return dict(found)


def _read(path: Path) -> Json:
    from triton_runtime.repository.onnx import file as onnx_file

    graph = onnx_file.load(path)
    parts = onnx_file.signature(graph), onnx_file.external_sizes(graph), onnx_file.demands(graph)
    return asdict(Summary(*parts))


def summarize(path: Path, memory: Path | None) -> Summary:
    """Raises Damaged."""
    sources = (path, Path(__file__).with_name("file.py"), source_of("onnx"))
    found = remembered(path, sources, memory, lambda: _read(path))
    sides = (
        {
            name: Tensor(one["data_type"], tuple(one["shape"]), frozenset(one["doubtful"]))
            for name, one in side.items()
        }
        for side in found["signature"].values()
    )
    return Summary(Signature(*sides), found["external_sizes"], Demands(**found["demands"]))
