"""numpy has no bfloat16, so we hold its bits as uint16, and relabel them for Triton."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# From dlpack.h: where a DLTensor has its type's code, and two of the codes.
CODE_OFFSET, UNSIGNED, BFLOAT = 20, 1, 4

_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_set_destructor = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetDestructor", ctypes.pythonapi)
)


@dataclass(frozen=True)
class _Relabelled:
    capsule: object
    code: int

    def __dlpack__(self, **_: object) -> Any:
        address = _address_in(self.capsule, b"dltensor") + CODE_OFFSET
        ctypes.c_uint8.from_address(address).value = self.code
        return self.capsule


def bits_of(tensor: Any) -> NDArray[Any]:
    """Of one of Triton's tensors."""
    relabelled: Any = _Relabelled(tensor.to_dlpack(), UNSIGNED)
    return np.from_dlpack(relabelled).copy()


def capsule_of(bits: NDArray[Any]) -> object:
    """For Triton, which frees it."""
    capsule = _Relabelled(bits.copy().__dlpack__(), BFLOAT).__dlpack__()
    # Triton marks it as used by a name of its own, on which numpy's destructor crashes the stub.
    _set_destructor(capsule, None)
    return capsule
