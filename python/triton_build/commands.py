"""Install our Python package with a launcher for each command."""

import subprocess
from pathlib import Path

from triton_build.bytecode import precompile
from triton_build.tree import copy, link, write

COMPLETIONS = {
    "bash": "bash-completion/completions/triton-runtime",
    "fish": "fish/vendor_completions.d/triton-runtime.fish",
    "zsh": "zsh/site-functions/_triton-runtime",
}


def build(
    out: Path,
    python: str,
    packages: dict[str, str],
    wheels: list[str],
    scripts: dict[str, str],
    links: dict[str, str],
) -> None:
    library = out / "libexec/triton-runtime"
    for name, source in packages.items():
        copy(Path(source), library / name)
    precompile(library)
    for name, entry_point in scripts.items():
        module, function = entry_point.split(":")
        launcher = [
            # Isolated, so that a host's PYTHONPATH cannot replace what we pinned.
            f"#!{python} -IB",
            # Pathlib looks for Windows' modules, which would mean listing every wheel.
            "import pathlib, sys",
            f"sys.path += {[str(library), *wheels]!r}",
            f"from {module} import {function}",
            f"sys.exit({function}())",
        ]
        write(out / "bin" / name, launcher, executable=True)
    for shell, place in COMPLETIONS.items():
        asking = [f"{out}/bin/triton-runtime", "completion", shell]
        script = subprocess.run(asking, capture_output=True, text=True, check=True).stdout
        write(out / "share" / place, script.splitlines())
    for name, target in links.items():
        link(out / name, target)
