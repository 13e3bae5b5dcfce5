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

    dry_run: bool = setting(
        "TRITON_DRY_RUN", BOOLEAN, "Say what would be stopped, and send no signal", "0"
    )
    check_only: bool = setting(
        "TRITON_CHECK_ONLY", BOOLEAN, "Send no signal, and run no command", "0"
    )
    as_json: bool = setting("TRITON_PREFLIGHT_JSON", BOOLEAN, "Print the result as JSON", "0")
    print_command: bool = setting("TRITON_PRINT_CMD", BOOLEAN, "Print the command to stderr", "0")
    owner: re.Pattern[str] | None = setting(
        "TRITON_OWNER_REGEX",
        PATTERN,
        "Take a process for Triton only if its command line or executable matches this",
    )
    other_users: bool = setting(
        "TRITON_ALLOW_KILL_OTHER_UID", BOOLEAN, "Stop another user's Triton too", "0"
    )
    grace: float = setting(
        "TRITON_TERM_GRACE", SECONDS, "Wait this long after SIGTERM before sending SIGKILL", "3"
    )
    port_timeout: float = setting(
        "TRITON_PORT_FREE_TIMEOUT",
        SECONDS,
        "The ports may stay taken for this long after that",
        "10",
    )
    skip_stub: bool = setting("TRITON_SKIP_STUB_CHECK", BOOLEAN, "Don't try the Python stub", "0")
    lock_scope: str = setting(
        "TRITON_LOCK_SCOPE",
        choice("lifetime", "preflight"),
        "This says whether the command inherits the lock, or it is released first",
        "lifetime",
    )
    lock_file: Path | None = setting("TRITON_PREFLIGHT_LOCKFILE", PATH, "Use this file as the lock")
    lock_directory: Path | None = setting(
        "TRITON_PREFLIGHT_LOCKDIR", PATH, "Otherwise keep the lock in this directory"
    )
    runtime_directory: Path | None = setting(
        "XDG_RUNTIME_DIR", PATH, "Otherwise keep it here, or else in `/run/user/UID`"
    )
    temporary_directory: Path = setting(
        "TMPDIR",
        PATH,
        "As a last resort, keep it in this directory's `triton-preflight/UID`",
        "/tmp",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Gpus:
    """Checking GPUs"""

    skip: bool = setting("TRITON_SKIP_GPU_CHECK", BOOLEAN, "Don't look at the GPUs", "0")
    memory_limit: float = setting(
        "TRITON_GPU_WARN_PCT", PERCENT, "A GPU may have this percentage of its memory in use", "50"
    )
    temperature_limit: int = setting(
        "TRITON_MAX_GPU_TEMP_C", integer(1, 1000), "A GPU may be this hot, in Celsius", "85"
    )
    utilization_limit: int = setting(
        "TRITON_MAX_GPU_UTIL_PCT", integer(0, 100), "A GPU may be this busy, in percent", "95"
    )
    fail_on: tuple[str, ...] = setting(
        "TRITON_GPU_FAIL_ON",
        list_of(choice("temperature", "memory", "utilization", "none")),
        "Exceeding one of these limits stops a start. The others only warn",
        "temperature",
    )
    visible: str | None = setting(
        "CUDA_VISIBLE_DEVICES",
        Kind("indices, GPU UUIDs or MIG UUIDs", str, keeps_empty=True),
        "Check only these GPUs. Empty or `-1` means none",
    )
    order: str | None = setting(
        "CUDA_DEVICE_ORDER",
        TEXT,
        "If it is unset, our servers get `PCI_BUS_ID`, and number GPUs as `nvidia-smi` does",
    )
    library_path: str | None = setting(
        "LD_LIBRARY_PATH", TEXT, "The driver is looked for here first"
    )
