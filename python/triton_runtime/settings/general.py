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
        "TRITON_VERBOSITY", integer(0, 2), "0 prints only errors; 2 adds tracebacks", "1"
    )
    log_format: str = setting(
        "TRITON_LOG_FORMAT", choice("text", "json"), "With `json`, each line is an object", "text"
    )
    journal: str | None = setting(
        "JOURNAL_STREAM", TEXT, "Set by systemd. Lines that go there carry their priority"
    )
    flox_env: Path | None = setting(
        "FLOX_ENV",
        PATH,
        "Merged packages, which come before those of the commands' own prefix",
    )
    flox_cache: Path | None = setting(
        "FLOX_ENV_CACHE", PATH, "Where assembled directories and env files go"
    )
    project: Path | None = setting(
        "FLOX_ENV_PROJECT", PATH, "A directory with your own `backends/` and `models/`"
    )
    user_cache: Path | None = setting(
        "XDG_CACHE_HOME", PATH, "Stands in for `FLOX_ENV_CACHE`. Without it, `~/.cache`"
    )
    user_data: Path | None = setting(
        "XDG_DATA_HOME",
        PATH,
        "For the model store and `check --fix`'s originals. Without it, `~/.local/share`",
    )
    search_path: str | None = setting(
        "PATH", TEXT, "Searched for `dot`, `nvidia-smi`, and `tritonserver` if we brought none"
    )
    library_path: str | None = setting(
        "LD_LIBRARY_PATH", TEXT, "Searched for a model's `op_library_filename`"
    )
    server: Path | None = setting(
        "TRITON_SERVER_BIN", PATH, "A `tritonserver` to use in place of the installed one"
    )
    backend_directory: Path | None = setting(
        "TRITON_BACKEND_DIR", PATH, "Triton's backends. Without it, the assembled ones"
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
        "For an image whose name has no host. `scripts/build` reads it too",
    )
