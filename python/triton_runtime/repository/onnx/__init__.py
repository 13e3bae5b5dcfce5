"""Reading ONNX files. This module holds what is learnt, and does not import onnx."""

from dataclasses import dataclass

WHOLE_SHAPE = -1


class Damaged(Exception):
    """The file is not a whole ONNX model."""


@dataclass(frozen=True)
class Tensor:
    data_type: str
    """In Triton's spelling."""
    shape: tuple[int, ...]
    """With -1 for a variable size. Empty for a scalar or an unknown rank, as in ONNX Runtime."""
    doubtful: frozenset[int] = frozenset()
    """The positions, or WHOLE_SHAPE, for which ONNX Runtime may work out something else."""


@dataclass(frozen=True)
class Signature:
    required: dict[str, Tensor]
    overridable: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True)
class Demands:
    """What a graph needs of a runtime."""

    ir_version: int
    opsets: dict[str, int]
    """By domain. The standard one has the empty name."""
    operators: dict[str, list[str]]
    """By domain, without those that the file defines for itself."""
