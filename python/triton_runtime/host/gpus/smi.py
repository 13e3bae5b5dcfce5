"""Asking nvidia-smi."""

import re
from collections.abc import Mapping

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.host.gpus import Gpu, Slice

SECONDS = 20
# The name is last, because it may hold a comma.
FIELDS = "index,uuid,memory.total,memory.free,temperature.gpu,utilization.gpu,pstate,{},name"
CLOCK_FIELDS = ("clocks_event_reasons.active", "clocks_throttle_reasons.active")


def _gpu(row: str, slices: Mapping[str, list[Slice]]) -> Gpu:
    """A field that a card lacks reads `[N/A]`, `[Not Supported]` or the like."""
    cells = [cell.strip() for cell in row.split(",", FIELDS.count(","))]
    index, uuid, *numbers, pstate, clocks, name = cells
    total, free, temperature, load = (int(cell) if cell.isdigit() else None for cell in numbers)
    return Gpu(
        *(int(index), uuid, name, total, free, temperature, load),
        pstate if re.fullmatch(r"P\d+", pstate) else None,
        clocks if clocks.startswith("0x") else None,
        slices.get(uuid, ()),
    )


def _slices(listing: str) -> dict[str, list[Slice]]:
    """Each card's slices follow it in the list."""
    found: dict[str, list[Slice]] = {}
    current: list[Slice] = []
    for uuid in re.findall(r"\(UUID: ([^)]+)\)", listing):
        if uuid.startswith("MIG-"):
            current.append(Slice((uuid,)))
        else:
            current = found[uuid] = []
    return found


def read_gpus(program: str, environment: Mapping[str, str]) -> list[Gpu]:
    def ask(*flags: str) -> tuple[bool, str]:
        return Command([program, *flags], environment).attempt(SECONDS)

    for clocks in CLOCK_FIELDS:
        _, said = ask(f"--query-gpu={FIELDS.format(clocks)}", "--format=csv,noheader,nounits")
        if clocks not in said:  # An older driver complains of the field by name.
            break
    rows = re.findall(rf"(?m)^\d+(?:,.*){{{FIELDS.count(',')}}}$", said)
    if not rows:
        raise Error(f"nvidia-smi: {(said or 'no output').splitlines()[0].rstrip('.')}")
    slices = _slices(ask("-L")[1])
    return [_gpu(row, slices) for row in rows]
