"""The settings of the checks that come before a start."""

import re
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.settings.declare import setting
from triton_runtime.settings.kinds import (
    BOOLEAN,
    PATH,
    PATTERN,
    PERCENT,
    SECONDS,
    TEXT,
    Kind,
    choice,
    integer,
    list_of,
)


@dataclass(frozen=True, eq=False, repr=False)
class Preflight:
    """Preflight"""

    dry_run: bool = setting("TRITON_DRY_RUN", BOOLEAN, "Send no signal", "0")
    check_only: bool = setting(
        "TRITON_CHECK_ONLY", BOOLEAN, "Send no signal, and run no command", "0"
    )
    as_json: bool = setting("TRITON_PREFLIGHT_JSON", BOOLEAN, "Print the result as JSON", "0")
    print_command: bool = setting("TRITON_PRINT_CMD", BOOLEAN, "Print the command to stderr", "0")
    owner: re.Pattern[str] | None = setting(
        "TRITON_OWNER_REGEX",
        PATTERN,
        "Take for a server only a process whose command line or executable matches this",
    )
    other_users: bool = setting(
        "TRITON_ALLOW_KILL_OTHER_UID", BOOLEAN, "Stop another user's server, too", "0"
    )
    grace: float = setting("TRITON_TERM_GRACE", SECONDS, "The time from SIGTERM to SIGKILL", "3")
    port_timeout: float = setting(
        "TRITON_PORT_FREE_TIMEOUT", SECONDS, "How long the ports may then stay taken", "10"
    )
    skip_stub: bool = setting("TRITON_SKIP_STUB_CHECK", BOOLEAN, "Don't try the Python stub", "0")
    lock_scope: str = setting(
        "TRITON_LOCK_SCOPE",
        choice("lifetime", "preflight"),
        "Hand the lock on to the command, or release it first",
        "lifetime",
    )
    lock_file: Path | None = setting("TRITON_PREFLIGHT_LOCKFILE", PATH, "The lock")
    lock_directory: Path | None = setting("TRITON_PREFLIGHT_LOCKDIR", PATH, "Or its directory")
    runtime_directory: Path | None = setting(
        "XDG_RUNTIME_DIR", PATH, "The second choice, and `/run/user/UID` the third"
    )
    temporary_directory: Path = setting(
        "TMPDIR", PATH, "Its `triton-preflight/UID` is the last", "/tmp"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Gpus:
    """Checking GPUs"""

    skip: bool = setting("TRITON_SKIP_GPU_CHECK", BOOLEAN, "Don't look at them", "0")
    memory_limit: float = setting(
        "TRITON_GPU_WARN_PCT", PERCENT, "The limit for memory in use, in percent", "50"
    )
    temperature_limit: int = setting(
        "TRITON_MAX_GPU_TEMP_C", integer(1, 1000), "The limit for temperature, in Celsius", "85"
    )
    utilization_limit: int = setting(
        "TRITON_MAX_GPU_UTIL_PCT", integer(0, 100), "The limit for utilization, in percent", "95"
    )
    fail_on: tuple[str, ...] = setting(
        "TRITON_GPU_FAIL_ON",
        list_of(choice("temperature", "memory", "utilization", "none")),
        "The limits that stop a start. The others warn",
        "temperature",
    )
    visible: str | None = setting(
        "CUDA_VISIBLE_DEVICES",
        Kind("indices, GPU UUIDs or MIG UUIDs", str, keeps_empty=True),
        "The GPUs to check. Empty or `-1` is none",
    )
    order: str | None = setting(
        "CUDA_DEVICE_ORDER", TEXT, "Indices of mixed cards are certain only with `PCI_BUS_ID`"
    )
    library_path: str | None = setting(
        "LD_LIBRARY_PATH", TEXT, "The first place that is searched for the driver"
    )
