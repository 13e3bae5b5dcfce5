"""Check a model package by the rules of `triton-runtime check`, and pass it on if it is sound."""

from pathlib import Path

from triton_build import BuildError
from triton_build.imports import check_imports
from triton_build.tree import link
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import Target, parse_version


def build(out: Path, package: str, server_version: str, shared_wheels: list[str]) -> None:
    """The output is only a link, so that a change to the rules never stores a model again."""
    version = parse_version(server_version)
    assert version is not None
    # Its backend, and some of its steps, may be in packages that we cannot see from here.
    target = Target(version, has_other_models=True, template_backends=Path("backends"))
    root = Path(package, "share/models")
    # One that has only weights becomes a model when it is assembled.
    names = [
        path.name for path in sorted(root.iterdir()) if not (path / "model-defaults.json").exists()
    ]
    repository = read_repository(root, target, names)
    for model in repository.models.values():
        check_imports(model, shared_wheels)
    findings = repository.findings
    lines = [f"{f.severity}: {str(f).replace(f'{package}/share/models/', '')}" for f in findings]
    if any(finding.is_error for finding in findings):
        raise BuildError("\n".join(["Triton could not serve this package.", *lines]))
    for line in lines:
        print(line)
    link(out / "share", Path(package, "share"))
