"""Whether an image is a Triton that we can package, and which files each package needs."""

import logging
import posixpath
import re
from dataclasses import dataclass

from triton_runtime.base.errors import Error, Problems
from triton_runtime.host.installation import STUB
from triton_runtime.repository.target import OLDEST, parse_version
from triton_runtime.shipping.pin.filesystem import Filesystem, ImageFile
from triton_runtime.shipping.pin.libraries import (
    GCC,
    GLIBC,
    LOADER,
    PYTHON,
    Part,
    Resolver,
    closure,
)

log = logging.getLogger(__name__)

HOME = "/opt/tritonserver"
PYTHON_VERSION = "3.12"
TRTEXEC = ("/usr/src/tensorrt/bin/trtexec", "/opt/tensorrt/bin/trtexec", "/usr/bin/trtexec")
SERVER = ".server"
"""Stands beside the backends' names, none of which starts with a dot."""


@dataclass(frozen=True)
class Survey:
    name: str
    files: Filesystem
    resolver: Resolver

    @property
    def home(self) -> str:
        return self.files.real_path(HOME)

    def version(self) -> str:
        server = self.files.file(f"{HOME}/bin/tritonserver")
        stated = self.files.file(f"{HOME}/TRITON_VERSION")
        if not (server and stated):
            lacking = "TRITON_VERSION" if server else "bin/tritonserver"
            raise Error(f"{self.name} is not Triton: it has no {HOME}/{lacking}. Use a -py3 image.")
        if not server.linking:
            raise Error(f"the server in {self.name} is no x86-64 program. Use the amd64 image.")
        version = stated.text.strip()
        if not re.fullmatch(r"[\w.+-]+", version) or (parse_version(version) or (0, 0)) < OLDEST:
            raise Error(f"{self.name} has Triton {version[:40]!r}. Use release 24.11 or later.")
        return version

    def require_stub(self) -> None:
        stub = self.files.file(f"{HOME}/backends/python/{STUB}")
        if not (stub and stub.linking and "python" in self.backends()):
            raise Error(f"{self.name} has no Python backend, which ours run on. Use a -py3 image.")
        for found in filter(None, map(PYTHON.fullmatch, stub.linking.needed)):
            if found[1] != PYTHON_VERSION:
                raise Error(
                    f"the Python backend of {self.name} is for Python {found[1]}, and the packages "
                    f"have {PYTHON_VERSION}. Use a release on Ubuntu 24.04, from 24.11 on."
                )

    def backends(self) -> list[str]:
        """The compiled ones."""
        names = sorted(self.files.directory(f"{HOME}/backends"))
        return [n for n in names if self.files.file(f"{HOME}/backends/{n}/libtriton_{n}.so")]

    def _places(self, package: str) -> tuple[list[str], list[str]]:
        """The files that it must have, and those that it takes if they can load."""
        home, walk = self.home, self.files.walk
        if package == SERVER:
            notices = [n for n in self.files.directory(home) if re.search("LICEN[CS]E", n.upper())]
            plugins = [*walk(f"{home}/repoagents"), *walk(f"{home}/caches")]
            required = [f"{home}/bin/tritonserver", f"{home}/TRITON_VERSION"]
            return required, [*(f"{home}/{name}" for name in sorted(notices)), *plugins]
        directory = f"{home}/backends/{package}"
        library = f"{directory}/libtriton_{package}.so"
        if package == "python":
            return [library, f"{directory}/{STUB}"], [f"{directory}/triton_python_backend_utils.py"]
        return [library], [path for path in walk(directory) if not path.endswith((".a", ".pyc"))]

    def contents(self, package: str) -> dict[str, Part]:
        """By the path at which the package has each."""
        required, optional = self._places(package)
        places = {path: path for path in (*required, *optional) if self.files.file(path)}
        trtexec = next(filter(self.files.file, TRTEXEC), None)
        if package == "tensorrt" and trtexec:
            places["/bin/trtexec"] = trtexec
        loaded = (f"{self.home}/lib", f"{self.home}/lib64", f"{self.home}/backends/{package}")
        contents, problems = {}, Problems()
        for place, path in places.items():
            if self.resolver.is_the_hosts(path) or posixpath.basename(path) in GLIBC + GCC:
                continue
            part = self.resolver.part(path, loaded)
            gaps = [f"{p.path} needs {', '.join(p.missing)}" for p in closure([part]) if p.missing]
            if not gaps:
                contents[place] = part
            elif path not in required:
                log.warning("%s is left out: %s, which the image lacks.", path, gaps[0])
            for gap in gaps if path in required else ():
                way = "" if package in (SERVER, "python") else f", or --skip {package}"
                problems.add(f"{gap}, which {self.name} lacks. Use a complete image{way}.")
        problems.raise_any()
        return contents

    def runtime(self) -> dict[str, ImageFile]:
        paths = {name: self.resolver.find(name) for name in GLIBC + GCC}
        files = {name: self.files.file(path or "") for name, path in paths.items()}
        found = {name: file for name, file in files.items() if file}
        if lacking := [name for name in (LOADER, "libc.so.6") if name not in found]:
            raise Error(f"{self.name} lacks {' and '.join(lacking)}. Use a complete image.")
        return found
