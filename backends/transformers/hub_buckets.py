"""Running texts in buckets of like length, so that little of the work is padding."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from hub_engine import Array, Encoded
from hub_folder import NO_LIMIT, Folder

from triton_backend.gpu_faults import in_halves

Item = TypeVar("Item", bound=Encoded)

# A bucket takes texts down to this part of its longest.
LEAST_FILL = 0.8
CPU_TOKENS_A_THREAD, GPU_TOKENS = 128, 32768
# A GPU runs this many tokens, times the model's width, in the time that it takes to start a run.
GPU_FREE_VALUES = 2**22
# A run may take this part of the card, at about so many bytes for each token and unit of width.
GPU_SHARE, BYTES_A_VALUE = 1 / 16, 80


@dataclass(frozen=True)
class Budget:
    """The size of a bucket, in tokens, with the padding."""

    most: int
    free: int = 0
    """The amount of padding that costs less than another run."""
    longest: int = NO_LIMIT
    """A bucket's attention may take no more memory than that of one text this long."""

    @classmethod
    def of(cls, folder: Folder, threads: int, card_bytes: int) -> "Budget":
        """Return the budget for a GPU with this much memory, or for the CPU if that is 0."""
        if not card_bytes:
            return cls(CPU_TOKENS_A_THREAD * threads)
        width = folder.config.get("hidden_size") or folder.config.get("d_model") or 1024
        fitting = int(card_bytes * GPU_SHARE / BYTES_A_VALUE / width)
        return cls(min(fitting, GPU_TOKENS), GPU_FREE_VALUES // width)


ONE_AT_A_TIME = Budget(0)


def buckets(lengths: Sequence[int], budget: Budget) -> Iterator[list[int]]:
    """Yield the indices of each bucket, the longest first."""
    bucket: list[int] = []
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    for done, index in enumerate(order):
        width = lengths[bucket[0]] if bucket else 0
        saving = (width - lengths[index]) * (len(order) - done)
        is_too_short = lengths[index] < LEAST_FILL * width and saving > budget.free
        size = width * (len(bucket) + 1)
        if is_too_short or size > budget.most or width * size > budget.longest**2:
            yield bucket
            bucket = []
        bucket.append(index)
    yield bucket


def run_in_buckets(
    items: Sequence[Item],
    forward: Callable[[Sequence[Item]], list[Array]],
    budget: Budget,
    lanes: ThreadPoolExecutor | None = None,
) -> list[Array]:
    """Return the row that `forward` gives for each item, in the items' order."""
    groups = list(buckets([item.length for item in items], budget))
    work = [[items[index] for index in group] for group in groups]
    run = partial(in_halves, forward)
    done = lanes.map(run, work) if lanes and len(work) > 1 else map(run, work)
    rows: dict[int, Array] = {}
    for group, found in zip(groups, done, strict=True):
        rows.update(zip(group, found, strict=True))
    return [rows[index] for index in range(len(items))]
