"""Replies that go wrong, from a proxy in front of the real S3 server."""

import itertools
import os
import pty
import subprocess
import sys

import pytest

from support import run, wait_for
from support.commands import User
from support.remotes import Reply
from support.samples import as_bytes, model, noise, under
from triton_runtime.models.download.pieces import PIECE_BYTES, WINDOW_BYTES

pytestmark = pytest.mark.slow

WEIGHTS = noise(2 * PIECE_BYTES + 1000)
FILES = under("m", model(2, w=WEIGHTS))


@pytest.fixture(autouse=True)
def _upload(bucket):
    bucket.put(under("m", model(2)))
    bucket.put_parts("m/1/w.bin", [WEIGHTS[:PIECE_BYTES], WEIGHTS[PIECE_BYTES:]])


def cut(reply, then="close"):
    reply.cut_at, reply.then = len(reply.body) // 2, then
    return reply


def corrupt(reply):
    reply.body = reply.body[::-1]
    return reply


def lengthen(reply):
    reply.body += b"more"
    return reply


FAULTS = {
    "truncated": (cut, "w.bin"),
    "short": (lambda reply: Reply(reply.status, reply.body[:-1], reply.headers), "cut short"),
    "long": (lengthen, "longer than its listing"),
    "corrupt": (corrupt, "does not match its checksum"),
    "stalled": (lambda reply: cut(reply, "stall"), "timed out"),
    "trickling": (lambda reply: cut(reply, "trickle"), "TRITON_RESOLVE_NETWORK_TIMEOUT"),
    "busy": (lambda _: Reply(503, b"<Error><Code>SlowDown</Code></Error>"), "SlowDown"),
}


def spoiling(spoil, times):
    """The second piece of the weights."""
    count = itertools.count()

    def fault(request, answer):
        is_target = request.is_for("w.bin") and PIECE_BYTES <= request.start < 2 * PIECE_BYTES
        return spoil(answer(request)) if is_target and next(count) < times else answer(request)

    return fault


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_reply_is_named_and_a_retry_mends_it(user, proxy, name):
    spoil, message = FAULTS[name]
    user.variables["TRITON_RESOLVE_NETWORK_TIMEOUT"] = 2
    proxy.fault = spoiling(spoil, times=2)
    assert message in user.resolve(status=1, TRITON_RESOLVE_NETWORK_RETRIES=1).stderr
    assert user.published() == {}
    user.resolve()
    assert user.published() == as_bytes(FILES)


def test_attempts_are_counted_and_each_goes_on_from_the_last(user, proxy):
    proxy.fault = spoiling(cut, times=99)
    user.resolve(status=1, TRITON_RESOLVE_NETWORK_RETRIES=4)
    starts = [r.start for r in proxy.downloads("w.bin") if PIECE_BYTES <= r.start < 2 * PIECE_BYTES]
    assert starts == [2 * PIECE_BYTES - PIECE_BYTES // 2**n for n in range(4)]


def kill_after_the_first_piece(user, proxy):
    proxy.fault = spoiling(lambda reply: cut(reply, "stall"), times=1)
    running = user.start("resolve-model", TRITON_MODEL="m")

    def drafts():
        return [
            p for p in user.state.glob(".staging/m/drafts/*") if p.stat().st_size == PIECE_BYTES
        ]

    wait_for(drafts)
    running.process.kill()
    running.finish(-9)
    assert user.published() == {}
    proxy.requests.clear()
    return drafts()[0]


def test_a_killed_download_resumes(user, proxy):
    kill_after_the_first_piece(user, proxy)
    user.resolve()
    assert user.published() == as_bytes(FILES)
    assert min(r.start for r in proxy.downloads("w.bin") if "range" in r.headers) == PIECE_BYTES


def test_a_damaged_draft_starts_again(user, proxy):
    kill_after_the_first_piece(user, proxy).write_bytes(bytes(PIECE_BYTES))
    user.resolve()
    assert user.published() == as_bytes(FILES)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_server_that_ignores_ranges(user, proxy, is_resumed):
    if is_resumed:
        kill_after_the_first_piece(user, proxy)

    def fault(request, answer):
        return Reply(200, WEIGHTS) if request.is_for("w.bin") else answer(request)

    proxy.fault = fault
    user.resolve()
    assert user.published() == as_bytes(FILES)


def test_an_object_that_changes_in_mid_download_is_refused(user, bucket, proxy):
    def fault(request, answer):
        reply = answer(request)
        if "list-type" in request.path:
            bucket.put({"m/1/w.bin": WEIGHTS[::-1]})
        return reply

    proxy.fault = fault
    assert "w.bin changed during the download" in user.resolve(status=1).stderr
    assert user.published() == {}


def test_pieces_are_fetched_side_by_side(user, proxy):
    def fault(request, answer):
        if request.is_for("w.bin"):
            wait_for(lambda: len({r.start for r in proxy.downloads("w.bin")}) == 3, 30)
        return answer(request)

    proxy.fault = fault
    user.resolve(TRITON_RESOLVE_NETWORK_RETRIES=1)
    assert user.published() == as_bytes(FILES)


def test_a_real_small_disk_is_refused_before_the_download(user, proxy):
    user.state.mkdir(parents=True)
    small_disk = ["--size", str(PIECE_BYTES), "--tmpfs", user.state]
    command = ["bwrap", "--dev-bind", "/", "/", *small_disk, sys.executable, "-m", "triton_runtime"]
    said = run(*command, "resolve-model", env=user.environment(TRITON_MODEL="m"), status=1).stderr
    assert "needs 16.0 MiB of space, and has" in said
    assert "models gc" in said
    assert proxy.downloads("w.bin") == []


def test_only_a_terminal_gets_a_progress_bar(user, tmp_path):
    assert user.resolve().stderr.startswith("m: fetching 16.0 MiB\nm: published")
    other = User(tmp_path / "other")
    environment = user.environment(**other.variables, TRITON_MODEL="m", TERM="xterm")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "triton_runtime", "resolve-model"]
    with subprocess.Popen(command, env=environment, stderr=terminal, stdout=subprocess.PIPE):
        os.close(terminal)
        shown = b""
        while b"resolved" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"16.0/16.0 MiB" in shown


def test_files_larger_than_the_window_share_buffers_and_no_bytes(user, bucket):
    files = {"a": noise(WINDOW_BYTES + 3 * PIECE_BYTES + 5, 1), "b": noise(PIECE_BYTES // 2, 2)}
    bucket.put(under("m", model(2, **files)))
    user.resolve()
    assert all((user.repository / f"m/1/{n}.bin").read_bytes() == files[n] for n in files)
