"""What comes before a bundle to make it install itself: a shell script and a small Python.

That Python is the running one, cut down to the files that the installer loads. A host may have no
decompressor, so the files that can unpack the others are stored as they are.
"""

import hashlib
import importlib.util
import json
import marshal
import re
import shlex
import sys
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.shipping.bundle import archive
from triton_runtime.shipping.nix import compression
from triton_runtime.shipping.nix.keys import Key
from triton_runtime.shipping.nix.paths import STORE

SCRIPT_BYTES = 2**12
HEADING = "#!/bin/sh\n# A triton-runtime installer. Its bundle starts at byte {}.\n"
LIBRARY = f"lib/python3.{sys.version_info.minor}"
UNPACKING = ("os", "importlib", "pathlib", "backports.zstd")
# What libraries import only when they come to need it.
LATE = ("click._textwrap", "ctypes", "difflib", "encodings.ascii", "traceback", "unicodedata")
TRACE = """
import sys
sys.path[:] = sys.argv[1].split(":")
for name in sys.argv[2:]:
    __import__(name)
modules = [module for module in sys.modules.values() if getattr(module, "__file__", None)]
files = {module.__name__: module.__file__ for module in modules}
with open("/proc/self/maps") as maps:
    mapped = sorted({line.split()[-1] for line in maps})
import json
print(json.dumps([files, mapped]))
"""


def length(start: bytes) -> int:
    """Of the installer, if a file that starts with these bytes has one."""
    found = re.match(re.escape(HEADING).replace(r"\{\}", r"(\d{1,12})").encode(), start)
    return int(found[1]) if found else 0


def _library_name(file: Path) -> str:
    """The one that the loader will ask for."""
    from elftools.elf.elffile import ELFFile

    if file.name.startswith("ld-"):
        return "ld.so"
    with file.open("rb") as opened:
        dynamic = next(ELFFile(opened).iter_segments("PT_DYNAMIC"))
        return str(next((tag.soname for tag in dynamic.iter_tags("DT_SONAME")), file.name))  # type: ignore[attr-defined]


def _module_name(name: str, file: Path) -> str:
    package = name.split(".") if file.stem == "__init__" else name.split(".")[:-1]
    if file.suffix == ".py":
        return "/".join([LIBRARY, *package, f"{file.stem}.pyc"])
    return "/".join([LIBRARY, *(package or ["lib-dynload"]), file.name])


def _loaded_by(*modules: str) -> dict[str, Path]:
    """By their place in the small Python."""
    tracing = Command([sys.executable, "-ISB", "-c", TRACE, ":".join(sys.path), *modules], {})
    files, mapped = json.loads(tracing.output())
    python = Path(sys.executable).resolve()
    found = {_module_name(name, Path(file)): Path(file) for name, file in files.items()}
    taken = {file.resolve() for file in found.values()}
    shared = (Path(file) for file in mapped if ".so" in Path(file).name and Path(file) not in taken)
    return found | {f"lib/{_library_name(file)}": file for file in shared} | {"bin/python3": python}


def _content(file: Path) -> bytes:
    """A module goes as bytecode alone."""
    if file.suffix != ".py":
        return file.read_bytes()
    code = compile(file.read_bytes(), file.name, "exec", dont_inherit=True)
    return importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(code)


def make(module: str, key: Key, part_size: int | None) -> bytes:
    """It calls `main` in `module`, with the file's own path and the public key as arguments."""
    if not Path(sys.executable).resolve().is_relative_to(STORE):
        raise Error("only the Nix package can write an installer. Use its triton-runtime.")
    first, entries, unpacked = _loaded_by(*UNPACKING), [], 0
    for name, file in sorted(_loaded_by(module, *UNPACKING, *LATE).items()):
        content = _content(file)
        if name not in first:
            unpacked += len(content) + 2**12
            name, content = f"{name}.zst", compression.squeeze(content)
        entries.append(archive.Entry.of(name, content))
    python = b"".join(archive.serialise(entries))
    if part_size and part_size < SCRIPT_BYTES + len(python):
        raise Error(f"an installer's first part needs {len(python) // 10**6 + 1}M. Raise --split.")
    values = {
        "script_bytes": SCRIPT_BYTES,
        "python_bytes": len(python),
        "python_sha256": hashlib.sha256(python).hexdigest(),
        "unpacked_bytes": unpacked,
        "module": module,
        "key": key.public.text,
    }
    lines = [f"{name}={shlex.quote(str(value))}\n" for name, value in values.items()]
    body = Path(__file__).with_suffix(".sh").read_text()
    script = "".join([HEADING.format(SCRIPT_BYTES + len(python)), *lines, body]).encode()
    if len(script) > SCRIPT_BYTES:
        raise Error("the key's name is too long for an installer. Make another key.")
    return script.ljust(SCRIPT_BYTES, b"\n") + python
