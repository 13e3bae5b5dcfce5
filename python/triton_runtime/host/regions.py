"""A stub's region of shared memory, which Triton grows for a large tensor and never shrinks.

The region is a heap of Boost.Interprocess, with a lock and its own size in it. Triton and the stub
take that lock for each use of the heap, and map the file again if the size has changed. So whoever
holds the lock may cut off free space at the end. A region with any other layout is left alone.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from triton_runtime.host import kernel

WORD, BLOCK = struct.Struct("=Q"), struct.Struct("=QQ")
# The offsets of the heap's own size, its first block, the lock, and Triton's copy of the size.
HEAP_SIZE, FIRST_BLOCK, LOCK, TOTAL_SIZE = 0x30, 0x80, 0xB8, 0x128
NAMES = {0xE0: b"shm_mutex", 0x130: b"total size"}
# A block starts with the size of a free block before it, and its own size and two flags.
UNIT, SIZE_BITS, IS_USED = 16, 2**62 - 1, 2**63
STEP_BYTES = 2**20


class _Block(NamedTuple):
    offset: int
    size: int
    is_used: bool


def _blocks(memory: mmap.mmap) -> list[_Block]:
    """Return the heap's blocks before its end marker, or none if they are not as we expect."""
    end = len(memory) - BLOCK.size
    sizes = {WORD.unpack_from(memory, offset)[0] for offset in (HEAP_SIZE, TOTAL_SIZE)}
    # The first block and the marker each hold the distance between them.
    distances = {
        WORD.unpack_from(memory, offset)[0] & SIZE_BITS for offset in (FIRST_BLOCK, end + WORD.size)
    }
    if sizes != {len(memory)} or distances != {(end - FIRST_BLOCK) // UNIT}:
        return []
    blocks, offset = [], FIRST_BLOCK
    while offset < end:
        _, word = BLOCK.unpack_from(memory, offset)
        if not (size := (word & SIZE_BITS) * UNIT):
            return []
        blocks.append(_Block(offset, size, bool(word & IS_USED)))
        offset += size
    return blocks if offset == end else []


class Region:
    """A region whose lock we hold."""

    def __init__(self, descriptor: int, memory: mmap.mmap) -> None:
        self._descriptor, self._memory, self._blocks = descriptor, memory, _blocks(memory)
        self.size = len(memory)

    @property
    def needed_size(self) -> int:
        """The least that it can be cut to now."""
        if not self._blocks or (last := self._blocks[-1]).is_used:
            return self.size
        # Free blocks are in a tree by size, which stays in order if the last stays the largest.
        largest = max((one.size for one in self._blocks[:-1] if not one.is_used), default=0)
        needed = last.offset + largest + STEP_BYTES // 2
        return min(-(-needed // STEP_BYTES) * STEP_BYTES, self.size)

    def cut_to(self, least: int) -> None:
        """Give back its free end, down to this size, and any pages reserved beyond that."""
        size = min(max(self.needed_size, -(-least // STEP_BYTES) * STEP_BYTES), self.size)
        if size < self.size:
            memory, last, end = self._memory, self._blocks[-1], size - BLOCK.size
            free, distance = (end - last.offset) // UNIT, (end - FIRST_BLOCK) // UNIT
            flags = WORD.unpack_from(memory, last.offset + WORD.size)[0] & ~SIZE_BITS
            WORD.pack_into(memory, last.offset + WORD.size, flags | free)
            BLOCK.pack_into(memory, end, free, IS_USED | distance)
            for offset, value in ((FIRST_BLOCK, distance), (HEAP_SIZE, size), (TOTAL_SIZE, size)):
                WORD.pack_into(memory, offset, value)
        os.ftruncate(self._descriptor, size)


@contextmanager
def locked_region(path: Path) -> Iterator[Region | None]:
    """Yield the region with its lock held, or None if that is taken or the layout is unknown."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), mmap.PAGESIZE) as head:
        if any(head[offset : offset + len(name)] != name for offset, name in NAMES.items()):
            yield None
            return
        with kernel.try_mutex(head, LOCK) as is_held:
            if not is_held:
                yield None
                return
            with mmap.mmap(file.fileno(), 0) as memory:  # Only now can its size not change.
                yield Region(file.fileno(), memory)
