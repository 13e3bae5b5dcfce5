"""What this host offers a server: the driver, the cards, shared memory, and each backend's use."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import size_text
from triton_runtime.base.text import Json
from triton_runtime.host.cuda import Driver, Verdict, judge
from triton_runtime.host.driver import find_libraries
from triton_runtime.host.gpus import Gpu, hides_all, select_visible
from triton_runtime.host.gpus.read import NoAnswer, read_gpus
from triton_runtime.host.stubs import SHARED_MEMORY
from triton_runtime.server.preflight.stub import StubNeeds, shared_memory_warning
from triton_runtime.settings import Gpus


def _memory_text(free: int | None, total: int | None) -> list[str]:
    return [f"{free} of {total} MiB free"] if total else []


def _card_lines(card: Gpu, is_visible: bool) -> Iterator[tuple[str, str]]:
    facts = [card.fault or card.name or "unnamed"]
    facts += [
        f"compute capability {major}.{minor}" for major, minor in filter(None, [card.capability])
    ]
    facts += _memory_text(card.memory_free_mib, card.memory_total_mib)
    facts += [
        *filter(None, [card.uuid]),
        *(() if is_visible else ["hidden by CUDA_VISIBLE_DEVICES"]),
    ]
    yield f"GPU {card.index}", ", ".join(facts)
    for part in card.slices:
        memory = _memory_text(part.memory_free_mib, part.memory_total_mib)
        yield "  MIG slice", ", ".join([*memory, part.names[0]])


@dataclass(frozen=True)
class Diagnosis:
    driver: Driver | None
    cards: Sequence[Gpu]
    visible: Sequence[int]
    shared_free: int | None
    backends: Sequence[Verdict]
    warnings: Sequence[str]
    faults: Sequence[str]

    @classmethod
    def of_host(
        cls, settings: Gpus, homes: Mapping[str, Path], environment: Mapping[str, str]
    ) -> "Diagnosis":
        libraries = find_libraries(settings.library_path)
        driver, faults = Driver.among(libraries), []
        warnings: list[str] = []
        try:
            _, cards = read_gpus(libraries, environment)
        except Error as error:
            cards = []
            if driver and isinstance(error, NoAnswer):
                faults.append(f"no GPU answers ({error}). Repair the driver or the devices.")
        visible, _ = select_visible(cards, settings.visible)
        faults += (
            f"GPU {one.index}: {one.fault}. Repair or hide it." for one in visible if one.fault
        )
        if driver and not hides_all(settings.visible) and (cause := driver.why_it_cannot_start()):
            faults.append(f"CUDA cannot start: {cause}")
        try:
            warnings += filter(None, [shared_memory_warning(StubNeeds(None))])
        except Error as error:
            faults.append(str(error))
        free = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else None
        verdicts = [judge(name, homes[name], driver, visible) for name in sorted(homes)]
        faults += (f"the {one.backend} backend: {one.remark}" for one in verdicts if one.is_fault)
        return cls(driver, cards, [one.index for one in visible], free, verdicts, warnings, faults)

    def fields(self) -> Json:
        return {
            "driver": self.driver and asdict(self.driver),
            "gpus": [asdict(one) | {"visible": one.index in self.visible} for one in self.cards],
            "shared_memory_free_bytes": self.shared_free,
            "backends": {
                one.backend: {"uses_gpu": one.uses_gpu, "remark": one.remark}
                for one in self.backends
            },
            "warnings": self.warnings,
            "faults": self.faults,
        }

    def _rows(self) -> Iterator[tuple[str, str]]:
        if driver := self.driver:
            cuda = f", for CUDA up to {driver.cuda[0]}.{driver.cuda[1]}" if driver.cuda else ""
            yield "Driver", f"{driver.version or 'of no known version'}{cuda}, in {driver.library}"
        else:
            yield "Driver", "none, so models run on the CPU"
        for card in self.cards:
            yield from _card_lines(card, card.index in self.visible)
        free = self.shared_free
        yield str(SHARED_MEMORY), "missing" if free is None else f"{size_text(free)} free"
        for one in self.backends:
            place = {True: "GPU", False: "CPU", None: "GPU or CPU"}[one.uses_gpu]
            yield f"{one.backend} backend", f"{place}: {one.remark}"

    def text(self) -> str:
        rows = list(self._rows())
        width = max(len(title) for title, _ in rows)
        return "\n".join(f"{title:{width}}  {text}" for title, text in rows)
