"""A port that is chosen for a server must still be free when that server binds it."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from triton_dev.ports import PORTS, reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.host import port_choice

FIRST_EPHEMERAL_PORT = 32768  # Linux's default.


def test_the_kernel_never_assigns_a_port_that_we_choose():
    assert max(*reserve_ports(3), port_choice.free_port()) < FIRST_EPHEMERAL_PORT
    assert set(PORTS).isdisjoint(port_choice.UNASSIGNED_PORTS)


def test_no_two_callers_get_one_port(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda _: reserve_ports(3, tmp_path), range(40)))
    assert len({port for block in blocks for port in block}) == 120


def test_a_taken_port_is_passed_over(tmp_path):
    (taken,) = reserve_ports(1)
    (tmp_path / "next-port").write_text(str(taken))
    with socket.create_server(("127.0.0.1", taken)):
        assert taken not in reserve_ports(3, tmp_path)


def test_the_ports_start_again_after_the_last(tmp_path):
    (tmp_path / "next-port").write_text(str(PORTS[-2]))
    assert set(reserve_ports(3, tmp_path)) < set(PORTS[:-3])


def test_a_demo_takes_only_a_free_port(monkeypatch):
    taken, free = reserve_ports(2)
    monkeypatch.setattr(port_choice, "UNASSIGNED_PORTS", range(taken, free + 1))
    with socket.create_server(("127.0.0.1", taken)):
        assert {port_choice.free_port() for _ in range(20)} == {free}
        with socket.create_server(("127.0.0.1", free)), pytest.raises(Error, match="is taken"):
            port_choice.free_port()
