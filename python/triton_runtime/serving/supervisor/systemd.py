"""Reporting to systemd, for a unit with Type=notify."""

import logging
import re
import socket

log = logging.getLogger(__name__)


def notify(address: str | None, message: str) -> None:
    if address is None:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1)
            channel.sendto(message.encode(), re.sub("^@", "\0", address))
    except OSError as error:
        log.warning("NOTIFY_SOCKET is %s, which takes no message: %s.", address, error)
