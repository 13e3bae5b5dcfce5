"""The README and the tutorial, typed in order by a newcomer with a fresh clone."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import CHECKOUT, host_environment, run, wait_for
from support.bare_host import BareHost
from support.hosts import Started
from support.nix import copy_checkout
from triton_dev import CACHE
from triton_dev.ports import reserve_ports

pytestmark = pytest.mark.slow

SERVES = re.compile(r"(?m)^(\S*triton-runtime |scripts/)run\b.*\n\Z")
OFFLINE = """ >&2 &
until ~/triton/bin/triton-runtime status >/dev/null; do kill -0 $!; sleep 0.2; done
~/triton/bin/triton-infer -m {} hello; kill $!; wait $!"""


class Reader(ExitStack):
    """One terminal for commands, which keeps its directory and PATH, and one for the server."""

    def __init__(self, home):
        super().__init__()
        self.home, self.directory = home, copy_checkout(home / "clone")
        (self.port,) = reserve_ports(1)
        (home / ".cache").mkdir()
        (home / ".cache" / CACHE.name).symlink_to(CACHE)  # Only to save the downloads.
        self.environment = host_environment(
            HOME=home, XDG_CACHE_HOME="", TRITON_HTTP_PORT=self.port
        )
        self.server, self.printed = None, None

    def _on_our_port(self, text):
        return text.replace(":8000", f":{self.port}")

    def stop(self):
        if self.server:
            self.server.child.terminate()
            assert self.server.child.wait(60) == 0, self.server.log
            self.server = None

    def type(self, block):
        serving = SERVES.search(block)
        script = self._on_our_port(SERVES.sub("", block)) + 'printf "\\0%s\\0%s" "$PWD" "$PATH"'
        said = run("bash", "-ec", script, cwd=self.directory, env=self.environment).stdout
        self.printed, self.directory, self.environment["PATH"] = said.split("\0")
        if serving:
            self.stop()
            command = ("bash", "-c", f'cd "$0"; exec {serving[0]}', self.directory)
            self.server = Started(command, self.environment, self.home / "server.log")
            self.callback(self.server.end)
            self.server.said("Ctrl-C stops it", seconds=900)
        self.printed = None if serving else self.printed

    def sees(self, block):
        """From the command if that printed anything, and else from the server. ... is anything."""
        pattern = ".*".join(map(re.escape, self._on_our_port(block).strip().split("...")))
        if self.printed:
            assert re.search(pattern, self.printed), self.printed
        else:
            wait_for(lambda: re.search(pattern, self.server.log) or "error" in self.server.log)
            assert re.search(pattern, self.server.log), self.server.log
            assert not re.search(r"(?m)^[WE]\d{4} ", self.server.log), "Triton would alarm them"

    def follow(self, text):
        for kind, block in re.findall(r"(?s)```(sh|text)\n(.*?)```", text):
            self.type(block) if kind == "sh" else self.sees(block)
        self.stop()

    def carry(self, script, model, *names):
        """To a host that has nothing. Gives the answer of a model there."""
        host = BareHost(self.home / "offline")
        host.carry(*(Path(self.directory, name) for name in names))
        return host.run(script.rstrip() + OFFLINE.format(model)).stdout


def test_the_readme(scratch):
    page = (CHECKOUT / "README.md").read_text()
    connected, offline = re.findall(r"(?m)^(?:connected|offline)\$ +(.*\n)", page)
    with Reader(scratch) as reader:
        reader.follow(page)
        reader.type(f"PATH=$PWD/result/bin:$PATH\n{connected}")
        assert '"data": [-0.0627' in reader.carry(offline, "all-MiniLM-L6-v2", "app.run")


def test_the_tutorial(scratch):
    page, _, last = (CHECKOUT / "docs/tutorial.md").read_text().rpartition("```sh\n")
    with Reader(scratch) as reader:
        reader.follow(page)
        said = reader.carry(last.partition("```")[0], "reader", "app.run", "app.sha256")
    assert '"data": [-0.0627' in said
