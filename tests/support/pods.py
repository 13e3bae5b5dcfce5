"""A pod's container in runc, in place of a kubelet."""

import json
import os
import subprocess
from contextlib import contextmanager

import psutil

from support import QUIET, run, write_tree
from triton_runtime.base.process import Command

# Like a pod's own address, it is not among those that a server on loopback listens at.
ADDRESS = "127.0.0.2"


def container_of(template):
    (container,) = template["spec"]["containers"]
    return container


class Container:
    def __init__(self, state, process):
        self._runc, self.process = ("runc", "--root", state), process
        self.bundle = state.parent

    def run(self, *command):
        return subprocess.run(
            [*self._runc, "exec", "pod", *command], capture_output=True, text=True
        )

    def ask(self, port, path, *options, scheme="http"):
        """The status, which is 0 with no answer, and the body. Like a probe, it trusts any TLS."""
        assert self.process.poll() is None
        state = run(*self._runc, "state", "pod", status=None).stdout
        if not (state and (pid := json.loads(state)["pid"])):
            return 0, ""
        curl = ("curl", "--silent", "--insecure", "-m20", "--write-out", "%{http_code}")
        url = f"{scheme.lower()}://{ADDRESS}:{port}{path}"
        said = run("nsenter", "--net", f"--target={pid}", *curl, *options, url, status=None).stdout
        return int(said[-3:]), said[:-3]

    def passes(self, template, kind):
        """`kind` is startup, readiness or liveness."""
        spec = container_of(template)
        get = spec[f"{kind}Probe"]["httpGet"]
        named = {port.get("name"): port["containerPort"] for port in spec["ports"]}
        port = named.get(get["port"], get["port"])
        return self.ask(port, get["path"], scheme=get["scheme"])[0] == 200

    def processes(self, name):
        found = psutil.Process(self.process.pid).children(recursive=True)
        return [process for process in found if process.name().startswith(name[:15])]

    def stop(self):
        run(*self._runc, "kill", "pod", "TERM")


@contextmanager
def running(bundle, change=lambda config: None):
    """Its network is its own, with only loopback."""
    config = json.loads((bundle / "image.json").read_text())
    config["process"]["terminal"] = False
    config["process"]["env"] += [f"{name}={value}" for name, value in QUIET.items()]
    config["mounts"] = [m for m in config["mounts"] if not m["destination"].startswith("/sys")]
    config["linux"].pop("resources", None)
    change(config)
    (bundle / "config.json").write_text(json.dumps(config))
    runc = ("runc", "--root", bundle / "state")
    command = Command([*runc, "run", "--bundle", bundle, "pod"])
    with (bundle / "log").open("wb") as log, command.running(log) as process:
        try:
            yield Container(bundle / "state", process)
        finally:
            print((bundle / "log").read_text())
            if process.poll() is None:
                run(*runc, "kill", "pod", "KILL")


def as_kubelet(template, volumes, **variables):
    pod, container = template["spec"], container_of(template)
    identity = pod["securityContext"] | container["securityContext"]

    def change(config):
        given = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
        inherited = dict(entry.split("=", 1) for entry in config["process"]["env"])
        config["process"] |= {
            "args": container["command"] + container.get("args", []),
            "env": [f"{name}={value}" for name, value in (inherited | given | variables).items()],
            "user": {"uid": identity["runAsUser"], "gid": identity.get("runAsGroup", 0)},
            "capabilities": {},
            "noNewPrivileges": not container["securityContext"]["allowPrivilegeEscalation"],
        }
        config["root"]["readonly"] = container["securityContext"]["readOnlyRootFilesystem"]
        for mount in container["volumeMounts"]:
            source = write_tree(volumes / mount["name"], {})
            os.chown(source, 0, identity.get("fsGroup", 0))
            source.chmod(0o2775 if "fsGroup" in identity else 0o777)
            options = ["rbind", "ro" if mount.get("readOnly") else "rw"]
            bind = {"type": "bind", "source": str(source), "options": options}
            config["mounts"].append(bind | {"destination": mount["mountPath"]})

    return change
