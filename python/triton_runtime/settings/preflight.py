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

    dry_run: bool = setting("TRITON_DRY_RUN", BOOLEAN, "0", "Send no signal")
    check_only: bool = setting(
        "TRITON_CHECK_ONLY", BOOLEAN, "0", "Send no signal, and run no command"
    )
    as_json: bool = setting("TRITON_PREFLIGHT_JSON", BOOLEAN, "0", "Print the result as JSON")
    print_command: bool = setting("TRITON_PRINT_CMD", BOOLEAN, "0", "Print the command to stderr")
    owner: re.Pattern[str] | None = setting(
        "TRITON_OWNER_REGEX",
        PATTERN,
        None,
        "Take for a server only a process whose command line or executable matches this",
    )
    other_users: bool = setting(
        "TRITON_ALLOW_KILL_OTHER_UID", BOOLEAN, "0", "Stop another user's server, too"
    )
    grace: float = setting("TRITON_TERM_GRACE", SECONDS, "3", "The time from SIGTERM to SIGKILL")
    port_timeout: float = setting(
        "TRITON_PORT_FREE_TIMEOUT", SECONDS, "10", "How long the ports may then stay taken"
    )
    skip_stub: bool = setting("TRITON_SKIP_STUB_CHECK", BOOLEAN, "0", "Don't try the Python stub")
    lock_scope: str = setting(
        "TRITON_LOCK_SCOPE",
        choice("lifetime", "preflight"),
        "lifetime",
        "Hand the lock on to the command, or release it first",
    )
    lock_file: Path | None = setting("TRITON_PREFLIGHT_LOCKFILE", PATH, None, "The lock")
    lock_directory: Path | None = setting(
        "TRITON_PREFLIGHT_LOCKDIR", PATH, None, "Or its directory"
    )
    runtime_directory: Path | None = setting(
        "XDG_RUNTIME_DIR", PATH, None, "The second choice, and `/run/user/UID` the third"
    )
    temporary_directory: Path = setting(
        "TMPDIR", PATH, "/tmp", "Its `triton-preflight/UID` is the last"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Gpus:
    """Checking GPUs"""

    skip: bool = setting("TRITON_SKIP_GPU_CHECK", BOOLEAN, "0", "Don't look at them")
    memory_limit: float = setting(
        "TRITON_GPU_WARN_PCT", PERCENT, "50", "The limit for memory in use, in percent"
    )
    temperature_limit: int = setting(
        "TRITON_MAX_GPU_TEMP_C", integer(1, 1000), "85", "The limit for temperature, in Celsius"
    )
    utilization_limit: int = setting(
        "TRITON_MAX_GPU_UTIL_PCT", integer(0, 100), "95", "The limit for utilization, in percent"
    )
    fail_on: tuple[str, ...] = setting(
        "TRITON_GPU_FAIL_ON",
        list_of(choice("temperature", "memory", "utilization", "none")),
        "temperature",
        "The limits that stop a start. The others warn",
    )
    visible: str | None = setting(
        "CUDA_VISIBLE_DEVICES",
        Kind("indices, GPU UUIDs or MIG UUIDs", str, keeps_empty=True),
        None,
        "The GPUs to check. Empty or `-1` is none",
    )
    order: str | None = setting(
        "CUDA_DEVICE_ORDER", TEXT, None, "Indices of mixed cards are certain only with `PCI_BUS_ID`"
    )
    library_path: str | None = setting(
        "LD_LIBRARY_PATH", TEXT, None, "The first place that is searched for the driver"
    )
