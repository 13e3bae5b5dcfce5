"""Reporting to systemd, for a unit with Type=notify."""

import logging
import os
import re
import socket
import time
from collections.abc import Mapping, Sequence

from triton_runtime.settings import Starting

log = logging.getLogger(__name__)

STORED_AS = "listener"
VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


def for_children(environment: Mapping[str, str]) -> dict[str, str]:
    """Only the unit's main process reports."""
    return {name: text for name, text in environment.items() if name not in VARIABLES}


class Systemd:
    def __init__(self, settings: Starting) -> None:
        self._address, self._fed_at = settings.notify_socket, time.monotonic()
        is_ours = settings.watchdog_pid in (None, os.getpid())
        self._watchdog_seconds = (settings.watchdog or 0) / 1e6 if is_ours else 0

    def notify(self, message: str, descriptors: Sequence[int] = ()) -> None:
        if self._address is None:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                channel.connect(re.sub("^@", "\0", self._address))
                if descriptors:
                    socket.send_fds(channel, [message.encode()], descriptors)
                else:
                    channel.send(message.encode())
        except OSError as error:
            log.warning("NOTIFY_SOCKET is %s, which takes no message: %s.", self._address, error)

    def keep_open(self, descriptors: Sequence[int]) -> None:
        """Leave these sockets for our successor to inherit, in place of any left before."""
        self.notify(f"FDSTOREREMOVE=1\nFDNAME={STORED_AS}")
        if descriptors:
            self.notify(f"FDSTORE=1\nFDNAME={STORED_AS}", descriptors)

    def feed_watchdog(self) -> None:
        """Call it often, from the loop whose end would leave the service unattended."""
        if 0 < self._watchdog_seconds / 4 <= time.monotonic() - self._fed_at:
            self._fed_at = time.monotonic()
            self.notify("WATCHDOG=1")
