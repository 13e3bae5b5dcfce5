"""A host with a shell, tar and coreutils, and with no Nix, Python, network or privilege."""

import os
import re
import shutil
from pathlib import Path

from support import run, user_environment, write_tree

PROGRAMS = "sh tar cat chmod env head id ls mkdir mktemp rm sha256sum sleep tail uname"


class BareHost:
    """Only /home and /media last from one script to the next, and /nix where root can make it."""

    def __init__(self, root, user=1000, programs=PROGRAMS):
        found = {name: Path(shutil.which(name)).resolve() for name in programs.split()}
        libraries = re.findall(r"(/\S+) \(0x", run("ldd", *set(found.values())).stdout)
        self.root, self.home, self.media = root, root / "home/operator", root / "media"
        account = f"operator:x:{user}:{user}::/home/operator:/bin/sh\n"
        write_tree(root, {"home/operator": None, "media": None, "etc/passwd": account})
        self._sandbox = [shutil.which("bwrap"), "--unshare-all", "--unshare-user"]
        self._sandbox += ["--uid", str(user), "--gid", str(user), "--cap-drop", "ALL"]
        self._sandbox += ["--die-with-parent", "--bind", root, "/", "--proc", "/proc"]
        self._sandbox += ["--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/media"]
        binds = {library: library for library in libraries}
        for inner, outer in (binds | {f"/bin/{n}": file for n, file in found.items()}).items():
            self._sandbox += ["--ro-bind", outer, inner]
        if user:
            self._sandbox += ["--bind", root / "home", "/home", "--bind", self.media, "/media"]
        self._last = ["--remount-ro", "/"] if user else []

    def carry(self, *files):
        for file in files:
            os.link(file, self.media / file.name)

    def run(self, script, *options, status=0):
        command = (*self._sandbox, *options, *self._last, "sh", "-ec", script)
        environment = user_environment("/home/operator", PATH="/bin")
        return run(*command, env=environment, status=status)
