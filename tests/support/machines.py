"""A minimal Debian that boots real systemd, in its own cgroup and with no network but loopback."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from support import CHECKOUT, QUIET, run, wait_for, write_tree
from triton_dev import bootstrap

SUITE, USER = "trixie", "operator1"
IMAGE = "localhost/triton-runtime:0.1.0"
PACKAGES = "systemd-sysv dbus dbus-user-session libpam-systemd curl"
PACKAGES += " podman crun uidmap containerd runc catatonit containernetworking-plugins iproute2"
PACKAGES += " nftables"
# These are only downloaded, so that a test can let Nix come later.
NIX = "nix-bin nix-setup-systemd"
NSPAWN = ("systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--link-journal=no")
# Container engines need these.
NSPAWN += ("--system-call-filter=add_key keyctl bpf",)
# It must see cgroups of version 2, whatever the host has, and leave nothing in the host's /run.
APART = """
echo $$ >"$0/cgroup.procs"
exec unshare --mount --cgroup --pid --fork --mount-proc sh -ec '
    mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run; exec "$@"' - "$@"
"""


def own_cgroup():
    mount = next(one.mountpoint for one in psutil.disk_partitions(True) if one.fstype == "cgroup2")
    return Path(mount + Path("/proc/self/cgroup").read_text().partition("0::")[2].split("\n")[0])


def debian():
    """The tree to copy, which is made once."""

    def create(tree):
        if not shutil.which("debootstrap"):
            run(CHECKOUT / "scripts/apt-install", "debootstrap")
        run("debootstrap", "--variant=minbase", SUITE, tree)
        write_tree(tree, {"usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n"})
        script = f"""
            chmod +x /usr/sbin/policy-rc.d; mount -t proc none /proc
            install="apt-get install --yes --no-install-recommends"
            $install {PACKAGES}; apt-get clean; $install --download-only {NIX}
            useradd --create-home {USER}; mkdir -p /var/lib/systemd/linger
            touch /var/lib/systemd/linger/{USER}
            systemctl disable containerd; rm /usr/sbin/policy-rc.d
        """
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run("unshare", "--mount", "chroot", tree, "sh", "-ec", script, env=environment)

    return bootstrap.cached("debian", (SUITE, PACKAGES, NIX), create)


class Machine(ExitStack):
    def __init__(self, root, shared, *options):
        """`shared` is what it has at /media."""
        super().__init__()
        self.tree, self._log = root / "tree", root / "console"
        self._options = (f"--bind-ro={shared}:/media", *options)
        self._cgroup = own_cgroup() / f"triton-test-{os.urandom(4).hex()}"
        run("cp", "-a", debian(), self.tree)
        self.callback(shutil.rmtree, self.tree)
        self.callback(self._cut_power)
        try:
            self.boot()
        except BaseException:
            self.close()
            raise
        self.callback(self._print_journal)

    def boot(self):
        self._cgroup.mkdir()
        flags = ("--boot", "--private-network", "--console=pipe", f"--directory={self.tree}")
        command = ("sh", "-ec", APART, self._cgroup, *NSPAWN, *flags, *self._options)
        with self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._nspawn = subprocess.Popen(command, **streams)

        def has_booted():
            assert self._nspawn.poll() is None, self._log.read_text()
            children = psutil.Process(self._nspawn.pid).children(recursive=True)
            self._init = next((one for one in children if one.name() == "systemd"), None)
            state = self._init and self._enter("systemctl", "is-system-running", status=None)
            return state and state.stdout.strip() in ("running", "degraded")

        wait_for(has_booted)

    def _enter(self, *command, **options):
        path = {"PATH": "/usr/sbin:/usr/bin"}
        return run("nsenter", "--all", f"--target={self._init.pid}", *command, env=path, **options)

    def run(self, script, user="root", status=0):
        """As a service, so that it is in the machine's cgroups."""
        setting = "".join(f"export {name}={value}\n" for name, value in QUIET.items())
        setting += "export XDG_RUNTIME_DIR=/run/user/$(id -u); cd /media\n"
        (self.tree / "srv/script").write_text(setting + script)
        flags = ("--quiet", "--pipe", "--wait", "--collect", f"--uid={user}")
        flags += ("--property=KillMode=process",)
        return self._enter(
            "systemd-run", *flags, "sh", "-e", "/srv/script", status=status, input=""
        )

    @property
    def on_its_network(self):
        """The start of a command that runs one of our own programs there."""
        return ("nsenter", "--net", f"--target={self._init.pid}")

    def wait_until(self, script, user="root"):
        wait_for(lambda: self.run(f"sleep 0.3; {script}", user, None).returncode == 0)

    def _print_journal(self):
        """Pytest shows it if the test fails."""
        print(self.run("journalctl --lines=150 --no-hostname | cut -c17-400").stdout)

    def reboot(self):
        self._init.send_signal(signal.SIGRTMIN + 4)
        self._nspawn.wait(120)
        self._cut_power()
        self.boot()

    def _cut_power(self):
        if not self._cgroup.exists():
            return
        (self._cgroup / "cgroup.kill").write_text("1")
        self._nspawn.wait()

        def is_removed():
            for directory, _, _ in os.walk(self._cgroup, topdown=False):
                with suppress(OSError):
                    Path(directory).rmdir()
            return not self._cgroup.exists()

        wait_for(is_removed)
