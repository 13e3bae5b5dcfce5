"""The two ways in which a run fails on a GPU through no fault of its model."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# PyTorch, ONNX Runtime and CUDA's libraries have no class in common for either.
OUT_OF_MEMORY = re.compile(
    r"out of memory|Failed to allocate memory|is smaller than requested bytes|_ALLOC\w*_FAILED"
)
BROKEN_CONTEXT = re.compile(r"device-side assert|illegal memory access|unspecified launch failure")
LAST_ANSWER_SECONDS = 0.5


def in_halves(run: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
    """The results of one run, or of as many smaller ones as memory demands."""
    try:
        return run(items)
    except Exception as error:
        if len(items) < 2 or not OUT_OF_MEMORY.search(str(error)):
            raise
    # Outside the handler, whose traceback holds the memory of the run that failed.
    half = len(items) // 2
    return [*in_halves(run, items[:half]), *in_halves(run, items[half:])]


def end_if_broken(answers: Iterable[object], warn: Callable[[str], None]) -> None:
    """After a kernel has crashed, CUDA refuses all that its process asks, and seems healthy."""
    if any(isinstance(one, Exception) and BROKEN_CONTEXT.search(str(one)) for one in answers):
        warn("a kernel crashed on the GPU, so this instance ends and must be loaded again.")
        threading.Timer(LAST_ANSWER_SECONDS, os._exit, [1]).start()
