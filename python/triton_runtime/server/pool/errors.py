"""Why a change to what is loaded was refused, with the HTTP status that says so."""

from collections.abc import Iterable

from triton_runtime.base.errors import Error


class ChangeError(Error):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NoRoom(ChangeError):
    """The instance lacks the GPUs or the memory."""

    def __init__(self, lines: Iterable[str]) -> None:
        super().__init__(409, "\n".join(dict.fromkeys(lines)))


class ModelsFailed(ChangeError):
    """Some models failed their check or their load. The others of the change are loaded."""

    def __init__(self, lines: Iterable[str]) -> None:
        super().__init__(400, "\n".join(dict.fromkeys(lines)))
