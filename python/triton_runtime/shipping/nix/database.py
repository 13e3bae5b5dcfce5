"""Nix's list of valid paths. We keep it too, or a Nix that came later would collect ours."""

import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.shipping.nix.paths import PathInfo

# That of every Nix since 1.12.
VERSION = "10"
TABLES = """
BEGIN;
CREATE TABLE IF NOT EXISTS ValidPaths (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, path TEXT UNIQUE NOT NULL, hash TEXT NOT NULL,
    registrationTime INTEGER NOT NULL, deriver TEXT, narSize INTEGER, ultimate INTEGER,
    sigs TEXT, ca TEXT);
CREATE TABLE IF NOT EXISTS Refs (
    referrer INTEGER NOT NULL REFERENCES ValidPaths ON DELETE CASCADE,
    reference INTEGER NOT NULL REFERENCES ValidPaths ON DELETE RESTRICT,
    PRIMARY KEY (referrer, reference));
CREATE TABLE IF NOT EXISTS DerivationOutputs (
    drv INTEGER NOT NULL REFERENCES ValidPaths ON DELETE CASCADE,
    id TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (drv, id));
CREATE INDEX IF NOT EXISTS IndexReferrer ON Refs (referrer);
CREATE INDEX IF NOT EXISTS IndexReference ON Refs (reference);
CREATE INDEX IF NOT EXISTS IndexDerivationOutputs ON DerivationOutputs (path);
CREATE TRIGGER IF NOT EXISTS DeleteSelfRefs BEFORE DELETE ON ValidPaths
    BEGIN DELETE FROM Refs WHERE referrer = old.id AND reference = old.id; END;
COMMIT;
"""
ID = "(SELECT id FROM ValidPaths WHERE path = ?)"
LOCK_SECONDS = 60


class Database:
    def __init__(self, directory: Path) -> None:
        self._file, self._version = directory / "db.sqlite", directory / "schema"

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if self._version.exists() and self._version.read_text().strip() != VERSION:
            raise Error(f"{self._file} is of a Nix that we don't know. Put that Nix on PATH.")
        try:
            with closing(sqlite3.connect(self._file, LOCK_SECONDS)) as connection, connection:
                yield connection
        except sqlite3.Error as error:
            raise Error(f"{self._file}: {error}.") from None

    def read(self) -> dict[str, PathInfo]:
        if not self._version.exists():
            return {}
        with self._transaction() as database:
            # sqlite3 begins none for a SELECT, and another install may write between these two.
            database.execute("BEGIN")
            rows = database.execute("SELECT id, path, hash, narSize FROM ValidPaths").fetchall()
            paths = {number: path for number, path, *_ in rows}
            references: dict[int, list[str]] = {number: [] for number in paths}
            for referrer, reference in database.execute("SELECT referrer, reference FROM Refs"):
                references[referrer].append(paths[reference])
        return {
            path: PathInfo(path, digest.removeprefix("sha256:"), size, tuple(references[number]))
            for number, path, digest, size in rows
        }

    def _create(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._transaction() as database:
            database.executescript(TABLES)
        write_atomically(self._version, VERSION.encode(), 0o644)

    def register(self, infos: Collection[PathInfo]) -> None:
        if not self._version.exists():
            self._create()
        now = int(time.time())
        with self._transaction() as database:
            database.executemany(
                "INSERT INTO ValidPaths (path, hash, narSize, ca, registrationTime) "
                "VALUES (?, ?, ?, ?, ?) ON CONFLICT (path) "
                "DO UPDATE SET hash = excluded.hash, narSize = excluded.narSize",
                [(i.path, f"sha256:{i.sha256}", i.size, i.content_address, now) for i in infos],
            )
            edges = [(info.path, other) for info in infos for other in info.references]
            database.executemany(f"INSERT OR REPLACE INTO Refs VALUES ({ID}, {ID})", edges)

    def forget(self, paths: Iterable[str]) -> None:
        rows = [(path,) for path in paths]
        with self._transaction() as database:
            database.executemany(f"DELETE FROM Refs WHERE referrer = {ID}", rows)
            database.executemany("DELETE FROM ValidPaths WHERE path = ?", rows)
