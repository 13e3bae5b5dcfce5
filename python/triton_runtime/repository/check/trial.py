"""What `check --load` learnt of one model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

ANSWERED, FAILED, CRASHED, HUNG, SKIPPED = "answered", "failed", "crashed", "hung", "skipped"


@dataclass(frozen=True)
class Trial:
    model: str
    state: str
    detail: str
    traceback: Sequence[str] = ()
    """The innermost frame first."""

    def lines(self) -> Iterator[str]:
        joint = ": " if self.state == ANSWERED else " "
        yield f"{self.model}: {self.state}{joint}{self.detail}"
        yield from (f"  {line}" for line in self.traceback)
