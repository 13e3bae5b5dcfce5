"""Nix's database, as an install on a host with no Nix keeps it."""

import sqlite3
from contextlib import suppress

from triton_runtime.base.errors import Error
from triton_runtime.shipping.nix import database
from triton_runtime.shipping.nix.paths import PathInfo

FIRST = PathInfo("/nix/store/a-first", "00", 1, ())
SECOND = PathInfo("/nix/store/b-second", "11", 1, (FIRST.path,))


def test_a_read_is_not_torn_by_another_install(tmp_path, monkeypatch):
    valid = database.Database(tmp_path)
    valid.register([FIRST])
    connect, attempts = sqlite3.connect, []

    def write_between_the_queries(statement):
        if statement.startswith("SELECT referrer"):
            attempts.append(statement)
            with suppress(Error):  # The reader may hold the lock.
                valid.register([SECOND])

    def connect_without_waiting(file, _seconds):
        connection = connect(file, 0)
        connection.set_trace_callback(write_between_the_queries)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_without_waiting)
    assert valid.read() == {FIRST.path: FIRST}
    assert attempts
