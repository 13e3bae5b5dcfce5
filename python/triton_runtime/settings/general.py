"""The settings that every command reads."""

from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.logs import Style
from triton_runtime.settings.declare import setting
from triton_runtime.settings.kinds import PATH, REGISTRY, TEXT, choice, integer


@dataclass(frozen=True, eq=False, repr=False)
class General:
    """Every command"""

    verbosity: int = setting(
        "TRITON_VERBOSITY",
        integer(0, 2),
        "With 0 a command prints only errors, and with 2 it adds tracebacks",
        "1",
    )
    log_format: str = setting(
        "TRITON_LOG_FORMAT",
        choice("text", "json"),
        "With `json`, each line of the log is an object",
        "text",
    )
    journal: str | None = setting(
        "JOURNAL_STREAM",
        TEXT,
        "systemd sets this. Lines that go to its journal then carry their priority",
    )
    flox_env: Path | None = setting(
        "FLOX_ENV",
        PATH,
        "Packages are looked for in this merged tree, before the prefix that the command is in",
    )
    flox_cache: Path | None = setting(
        "FLOX_ENV_CACHE", PATH, "Assembled directories and env files go here"
    )
    project: Path | None = setting(
        "FLOX_ENV_PROJECT",
        PATH,
        "This directory has `backends/` and `models/` of your own, which are assembled with the "
        "installed ones",
    )
    user_cache: Path | None = setting(
        "XDG_CACHE_HOME",
        PATH,
        "The cache is under this directory when `FLOX_ENV_CACHE` is unset. The default is "
        "`~/.cache`",
    )
    user_data: Path | None = setting(
        "XDG_DATA_HOME",
        PATH,
        "The model store, and the originals that `check --fix` keeps, are under this directory. "
        "The default is `~/.local/share`",
    )
    search_path: str | None = setting(
        "PATH",
        TEXT,
        "It is searched for `dot` and `nvidia-smi`, and for `tritonserver` if the install has none",
    )
    library_path: str | None = setting(
        "LD_LIBRARY_PATH", TEXT, "It is searched for a model's `op_library_filename`"
    )
    server: Path | None = setting(
        "TRITON_SERVER_BIN", PATH, "This `tritonserver` runs in place of the installed one"
    )
    backend_directory: Path | None = setting(
        "TRITON_BACKEND_DIR",
        PATH,
        "Triton takes its backends from here, in place of the assembled ones",
    )

    @property
    def log_style(self) -> Style:
        return Style(self.log_format == "json", self.journal)


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """Pinning a server"""

    registry: str | None = setting(
        "TRITON_IMAGE_REGISTRY",
        REGISTRY,
        "An image whose name has no host comes from this registry. `scripts/build` reads it too",
    )
