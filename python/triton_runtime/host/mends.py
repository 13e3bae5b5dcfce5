"""Changes to the bytes of NVIDIA's Python backend, for faults that nothing outside it can reach.

Each file is known by its hash, so that an address can never meet another build. In these files an
address is also the offset. docs/python-models.md says what each change does for a model.
"""

import hashlib
import struct
from typing import NamedTuple

from triton_runtime.base.errors import Error

NUMPY_MAJORS = (1, 2)
NUMPY_2_ITEM_SIZE = b"\x28"


class StubAddresses(NamedTuple):
    item_sizes: tuple[int, ...]
    """The five bytes that say where a dtype keeps its item size, which is 0x20 in numpy 1."""
    clean_up_call: int
    """Where ResponseIterator::Clear calls Stub::EnqueueCleanupId."""
    clean_up: int
    """Stub::SendCleanupId."""
    spare: int
    """A constructor of SharedMemoryManager that nothing calls, which gives room for new code."""


_NEWEST = StubAddresses((0xA6C74, 0xA6E90, 0xA7664, 0xA78A9, 0xACA2B), 0x8C59B, 0x60DA0, 0xB2030)
# Those of nvidia-pytriton 0.7.0, for Python 3.8 to 3.13.
STUBS = {
    "41c352e7eae5ea1b3e6474a679180b770911dedef5fa836a9457f1e8601cf412": StubAddresses(
        (0xA4DE4, 0xA5029, 0xA5774, 0xA59D9, 0xAB40B), 0x8B9FB, 0x60A80, 0xB0280
    ),
    "cf800e6d53a69556848dd95af0e591fff4e6ab848903454f6d5448185f328aad": StubAddresses(
        (0xA4584, 0xA47D1, 0xA4EF4, 0xA5159, 0xAAB8B), 0x8BDFB, 0x60F90, 0xAFA00
    ),
    "251c532e0af9c057d50784cc933fd52f304163e238d51e74c0ffc1c1790188b5": StubAddresses(
        (0xA4E6C, 0xA50B1, 0xA5824, 0xA5A89, 0xAB4BB), 0x8BA4B, 0x60A20, 0xB0310
    ),
    "a302adf6396501ac139da06f965aea1bf61929c99bf799f6b8797e071cd268f4": StubAddresses(
        (0xA4BFC, 0xA4E41, 0xA55B4, 0xA5819, 0xAB24B), 0x8B7DB, 0x609B0, 0xB00A0
    ),
    "41a7758c6f44520b846e90a5bf8b063f99aee01698c3e32113ce352fe8369921": _NEWEST,
    "7b701b4b4bc01ca7af0350eaffa4f2aed92f02b465b3494a265059e4d3ca6cf8": _NEWEST,
}
RENAMED = {
    # An isolated Python ignores the locale and every variable, and so reads and prints only ASCII.
    b"PyConfig_InitIsolatedConfig\0": b"PyConfig_InitPythonConfig\0",
    # The wheel's own copy does not match the standard library of any other build of Python.
    b"libpython3-419a3a08.13.so.1.0\0": b"libpython3.13.so.1.0\0",
}

LIBRARY = "08a47eb9cb120475442abebf283a910cf06053bc1322711aeb34f4d42f038cba"
# In ModelInstanceState::ProcessRequests: the jump for a response with an error, and its target.
ERROR_JUMP, ON_ERROR = 0x47DB3, 0x48549
LIBRARY_SPARE = 0x9F160

CALL, JUMP, JUMP_IF_NOT_EQUAL = "e8", "e9", "0f85"


def _assemble(content: bytearray, address: int, *instructions: str | tuple[str, int]) -> None:
    """An instruction is hexadecimal, or else an opcode with the address that it leads to."""
    for instruction in instructions:
        opcode, target = (instruction, None) if isinstance(instruction, str) else instruction
        code = bytes.fromhex(opcode)
        if target is not None:
            code += struct.pack("<i", target - (address + len(code) + 4))
        content[address : address + len(code)] = code
        address += len(code)


def _unknown(name: str, sha256: str) -> Error:
    return Error(
        f"{name} has the SHA-256 {sha256}, and so is not the one in nvidia-pytriton 0.7.0, which "
        "alone we can mend. Install that release."
    )


def mended_stub(name: str, original: bytes, numpy_major: int) -> bytes:
    sha256 = hashlib.sha256(original).hexdigest()
    if (addresses := STUBS.get(sha256)) is None:
        raise _unknown(name, sha256)
    for old, new in RENAMED.items():
        original = original.replace(old, new.ljust(len(old), b"\0"))
    content = bytearray(original)
    for address in addresses.item_sizes if numpy_major == 2 else ():
        content[address : address + 1] = NUMPY_2_ITEM_SIZE
    # A decoupled BLS call leaves its clean-up to a thread without the GIL, which may then be the
    # one to free the responses' arrays. Clean up at once, while Python still holds them.
    _assemble(content, addresses.clean_up_call, (CALL, addresses.spare))
    _assemble(
        content,
        addresses.spare,
        "4885f6 7414",  # if (id) {
        "56 488d7424f8 56 56 4889e6",  # a payload on the stack, with the id as its second word
        (CALL, addresses.clean_up),
        "4883c418",  # }
        "c3",
    )
    return bytes(content)


def mended_library(name: str, original: bytes) -> bytes:
    """libtriton_python.so, which counts a response with an error as a success.

    Its reporter can judge each request by a list of the responses, and is never given that list.
    """
    if (sha256 := hashlib.sha256(original).hexdigest()) != LIBRARY:
        raise _unknown(name, sha256)
    content = bytearray(original)
    _assemble(content, ERROR_JUMP, (JUMP_IF_NOT_EQUAL, LIBRARY_SPARE))
    _assemble(
        content,
        LIBRARY_SPARE,
        "4883bdd800000000",  # if (!reporter.responses_) {
        (JUMP_IF_NOT_EQUAL, ON_ERROR),
        "488b8570fdffff 488985d8000000",  # reporter.responses_ = responses, a shared_ptr:
        "488b8578fdffff 488985e0000000",  # its two words,
        "f0ff4008",  # and its count }
        (JUMP, ON_ERROR),
    )
    return bytes(content)
