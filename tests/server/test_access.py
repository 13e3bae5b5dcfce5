"""What a server that other hosts can reach lets them do."""

import json
import shlex
import sys
from dataclasses import replace

import pytest

from support import python_model, run, write_tree
from support.hosts import ISOLATED
from triton_runtime.client.grpc import GrpcClient
from triton_runtime.client.http import Restricted

CLOSED = "shared-memory,model-repository,logging,trace:admin-key=***"

FROM_OUTSIDE = """
import json, pathlib, subprocess, sys, urllib.error, urllib.request
commands, port, key_file = sys.argv[1:]

def code(route, body=None, **headers):
    request = urllib.request.Request(f"http://127.0.0.2:{port}/v2/{route}", body, headers)
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code

subprocess.run([f"{commands}/triton-serve", "--print-cmd"], stdout=sys.stderr, check=True)
key = {"admin-key": pathlib.Path(key_file).read_text().strip()}
routes = [("repository/index", b"{}"), ("systemsharedmemory/status",), ("logging",), ("trace/setting",)]
seen = {
    "without": [code(*route) for route in routes],
    "with": [code(*route, **key) for route in routes],
    "open": code("models/m"),
    "status": subprocess.run([f"{commands}/triton-runtime", "status"], stdout=sys.stderr).returncode,
}
subprocess.run([f"{commands}/triton-preflight"], check=True)
print(json.dumps(seen))
"""  # noqa: E501


def flags(host, *extra, **variables):
    result = host.run("triton-serve", "--dry-run", "--", *extra, **variables)
    return [flag for flag in shlex.split(result.stdout) if "restricted" in flag], result.stderr


def test_off_loopback_the_apis_need_a_random_key(host):
    host.add(python_model("m", "x"))
    file = host.root / ".local/share/triton-runtime/admin.key"
    script = (sys.executable, "-c", FROM_OUTSIDE, host.prefix / "bin", str(host.ports[0]), file)
    variables = {
        "TRITON_HOST": "0.0.0.0",
        "TRITON_SERVE_WAIT_FOR_READY": 1,
        "TRITON_TERM_GRACE": 30,
    }
    result = run(*ISOLATED, *script, env=host.environment(**variables))
    seen = json.loads(result.stdout)
    assert seen == {"without": [403] * 4, "with": [200] * 4, "open": 200, "status": 0}
    assert file.stat().st_mode & 0o777 == 0o600
    assert file.read_text().strip() not in result.stderr
    assert result.stderr.count("has known vulnerabilities") == 1


def test_which_flags_close_what(host):
    host.add(python_model("m", "x"))
    host.variables["TRITON_SERVE_SUPERVISE"] = "false"
    both = [f"--http-restricted-api={CLOSED}", f"--grpc-restricted-protocol={CLOSED}"]
    for address in ("127.0.0.2", "::1", "localhost"):
        closing, said = flags(host, TRITON_HOST=address)
        assert (closing, "vulnerabilities" in said) == ([], False)
    assert flags(host, TRITON_HOST="::")[0] == flags(host, "--http-addr", "0.0.0.0")[0] == both
    assert not list(host.root.rglob("admin.key"))

    host.variables["TRITON_HOST"] = "0.0.0.0"
    closing, said = flags(host, TRITON_RESTRICT_APIS="no")
    assert (closing, "vulnerabilities" in said) == ([], True)
    assert flags(host, "--http-restricted-api=trace,inference:k=v", TRITON_ALLOW_GRPC=0)[0] == [
        "--http-restricted-api=shared-memory,model-repository,logging:admin-key=***",
        "--http-restricted-api=trace,inference:k=***",
    ]

    newer = write_tree(host.root / "newer", {"TRITON_VERSION": "2.71.0", "bin/tritonserver": ""})
    (newer / "bin/tritonserver").chmod(0o755)
    closing, said = flags(host, TRITON_SERVER_BIN=newer / "bin/tritonserver")
    assert (closing, "vulnerabilities" in said) == (both, False)
    (newer / "TRITON_VERSION").write_text("2.70.0")
    assert "To pin 2.71 or later" in flags(host, TRITON_SERVER_BIN=newer / "bin/tritonserver")[1]


def test_the_operators_key_closes_both_protocols_however_its_file_was_saved(host):
    host.add(python_model("m", "x"))
    key, file = "a=b:c,d$'\"", host.root / "key"
    file.write_text(f"{key}\r\n", "utf-8-sig")
    host.serve(TRITON_ADMIN_KEY_FILE=file)
    for client in (host.client, GrpcClient("127.0.0.1", host.ports[1], 30, {})):
        with pytest.raises(Restricted):
            client.index()
        assert replace(client, keys={"admin-key": key}).index()
    assert host.answers("m") == [1, 2]

    apart = ("bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc")
    assert "wants a key" in host.status(1, under=apart)["server"]["problem"]
    assert host.status(1, under=apart, TRITON_ADMIN_KEY_FILE=file)["models"]
    assert host.status(1, under=apart, TRITON_ADMIN_KEY=key)["models"]
    file.write_text("short")
    assert "holds no key" in host.run("triton-serve", status=1, TRITON_ADMIN_KEY_FILE=file).stderr
