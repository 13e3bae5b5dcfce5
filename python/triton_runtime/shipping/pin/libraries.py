"""Which files of an image a program needs: what its loader would find, and what it opens later."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from triton_runtime.host import driver
from triton_runtime.shipping.pin.filesystem import Filesystem, ImageFile

# What no ELF header names. A pattern that matches nothing is no error, as releases differ.
OPENED_AT_RUN_TIME = {
    "libcudnn.so*": ["libcudnn_*.so.?", "libcublas*.so.??", "libnvrtc.so.??"],
    "libnvinfer.so*": ["libnvinfer_builder_resource*.so*", "libnvinfer_*plugin.so.??"],
    "libnvrtc.so*": ["libnvrtc-builtins.so.*"],
    "libonnxruntime.so*": ["libonnxruntime_providers_*.so"],
    "libonnxruntime_providers_cuda.so": ["libcudnn.so.?"],
    "libdcgm.so*": ["libdcgmmodule*.so.?"],
    "trtexec": ["libnvinfer.so.??", "libnvonnxparser.so.??"],
}
# For building Windows' plans on Linux, and about as large as all the rest.
NEVER_OPENED = "libnvinfer_builder_resource_win*"

# A process can hold only one of each, so nix/image.nix chooses between these and the base's.
LOADER = "ld-linux-x86-64.so.2"
GLIBC = (
    *(LOADER, "libc.so.6", "libm.so.6", "libmvec.so.1", "libdl.so.2", "libpthread.so.0"),
    *("librt.so.1", "libutil.so.1", "libresolv.so.2", "libanl.so.1"),
)
GCC = ("libstdc++.so.6", "libgcc_s.so.1")
# The stub gets the base's, which is the one that our wheels run on.
PYTHON = re.compile(r"libpython(3\.\d+)\.so.*")

DEFAULT_DIRECTORIES = (
    *("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu"),
    *("/lib64", "/usr/lib64", "/lib", "/usr/lib"),
)


@dataclass(eq=False)
class Part:
    """One file, however many names it has."""

    path: str
    file: ImageFile
    needs: list[tuple[str, "Part"]] = field(default_factory=list)
    """By the name that it asks for."""
    missing: list[str] = field(default_factory=list)


def closure(seeds: Iterable[Part]) -> list[Part]:
    found = list(dict.fromkeys(seeds))
    for part in found:
        found += dict.fromkeys(other for _, other in part.needs if other not in found)
    return found


class Resolver:
    def __init__(self, files: Filesystem, library_path: str) -> None:
        self._files = files
        self._library_path = library_path.split(":")
        self._system = [*self._configured("/etc/ld.so.conf"), *DEFAULT_DIRECTORIES]
        self._parts: dict[str, Part] = {}

    def _configured(self, path: str, depth: int = 0) -> Iterator[str]:
        file = self._files.file(path)
        for line in file.text.splitlines() if file and depth < 4 else ():
            match line.partition("#")[0].split():
                case ["include", pattern]:
                    directory, name = posixpath.split(posixpath.join("/etc", pattern))
                    for found in sorted(self._files.directory(directory)):
                        if fnmatchcase(found, name):
                            yield from self._configured(f"{directory}/{found}", depth + 1)
                case [directory]:
                    yield directory

    def is_the_hosts(self, path: str) -> bool:
        """The driver must match the kernel's module, so no copy or stub of it may be packaged."""
        real = self._files.real_path(path).split("/")
        names = (posixpath.basename(path), real[-1])
        is_stand_in = ".so" in real[-1] and not {"stubs", "compat"}.isdisjoint(real)
        return is_stand_in or any(map(driver.LIBRARY.fullmatch, names))

    def find(self, name: str, directories: Iterable[str] = ()) -> str | None:
        for directory in (*directories, *self._system):
            file = self._files.file(path := posixpath.join(directory, name))
            if directory.startswith("/") and file and file.linking and not self.is_the_hosts(path):
                return path
        return None

    def _opened_by(self, path: str, directories: list[str]) -> list[str]:
        owners = (one for one in OPENED_AT_RUN_TIME if fnmatchcase(posixpath.basename(path), one))
        patterns = [pattern for owner in owners for pattern in OPENED_AT_RUN_TIME[owner]]
        places = (*directories, *self._system) if patterns else ()
        names = {name for place in places for name in self._files.directory(place)}
        opened = (name for name in names if any(fnmatchcase(name, one) for one in patterns))
        return sorted(name for name in opened if not fnmatchcase(name, NEVER_OPENED))

    def part(self, path: str, inherited: Iterable[str] = ()) -> Part:
        """`inherited` are the directories that whatever loads it has already searched."""
        origin = self._files.real_path(posixpath.dirname(path))
        file = self._files.file(path := posixpath.join(origin, posixpath.basename(path)))
        assert file
        # Equal libraries are stored once, wherever the image has them.
        if known := self._parts.get(key := file.sha256 if file.linking else path):
            return known
        part = self._parts[key] = Part(path, file)
        if file.linking is None:
            return part
        listed = (*file.linking.rpath, *self._library_path, *file.linking.runpath)
        own = [re.sub(r"\$(ORIGIN|\{ORIGIN\})", lambda _: origin, entry) for entry in listed]
        own = list(filter(None, own))
        later = list(dict.fromkeys([origin, *inherited]))
        for name in dict.fromkeys([*file.linking.needed, *self._opened_by(path, own + later)]):
            if name in GLIBC and not self.find(name):
                part.missing.append(name)
            if name in GLIBC + GCC or PYTHON.fullmatch(name) or driver.LIBRARY.fullmatch(name):
                continue
            if found := self.find(name, [*own, *self._system, *later]):
                part.needs.append((name, self.part(found, own + later)))
            elif name in file.linking.needed:
                part.missing.append(name)
        return part
