"""Which versions a model has, and which of them Triton serves."""

import re
from pathlib import Path

from triton_runtime.base.files import is_hidden
from triton_runtime.repository.findings import FillVersion, names_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.rules.artifacts import repair_from_beside

NOT_VERSIONS = ("warmup", "initial_state", "configs")


def _numbered(model: Model, directories: list[Path]) -> dict[int, Path]:
    """Triton skips a leading zero, and otherwise reads as many digits as a name starts with."""
    found: dict[int, Path] = {}
    for path in directories:
        digits = re.match(r"\s*[+-]?[0-9]+", path.name)
        if not digits or re.match(r"0.", path.name):
            continue
        number = int(digits[0])
        if abs(number) >= 2**63:
            model.error(path, "this number overflows 64 bits, which aborts Triton.", "Shorten it.")
        elif number not in found or path.name == str(number):
            found[number] = path
    return found


def _report_none(model: Model, directories: list[Path]) -> None:
    first = model.path / "1"
    near = [p.name for p in directories if not is_hidden(p.name) and p.name not in NOT_VERSIONS]
    if numbered := [name for name in near if re.search(r"[0-9]|^latest$", name)]:
        cause = f"it has no version: Triton ignores {names_text(numbered)}."
        model.error(model.path, cause, "Name a version with a number and no leading zero, as in 1.")
    elif first.exists():
        model.error(first, "it is a file, so the model has no version.", "Make it a directory.")
    elif model.config and model.config.platform == "ensemble":
        cause = "it has no version directory. Git and object stores drop empty ones."
        model.error(model.path, cause, f"Make {first}/.", repair=FillVersion(first))
    else:
        fix, repair = repair_from_beside(model, first)
        default = f"Make {first}/ and put the model's file in it."
        if not model.config_path.exists():
            default += " If this is not a model, move it out of the repository."
        model.error(model.path, "it has no version directory.", fix or default, repair=repair)


def _apply_policy(model: Model) -> list[int]:
    policy, present = model.config.version_policy, model.versions
    if not model.config.HasField("version_policy"):
        return present[-1:]
    if policy.WhichOneof("policy_choice") in ("all", None):
        return present
    if policy.latest.num_versions:
        return present[-policy.latest.num_versions :]
    served = [version for version in present if version in policy.specific.versions]
    absent = [str(version) for version in policy.specific.versions if version not in served]
    if absent or not served:
        cause = f"version_policy names {', '.join(absent)}, which has no directory."
        model.error(
            ("version_policy",),
            cause if absent else "version_policy selects no version.",
            f"Select from those present: {', '.join(map(str, present))}.",
            # Triton skips an absent version, unless it is named twice.
            certain=not served or len(set(absent)) < len(absent),
        )
    return served


def check(model: Model, directories: list[Path]) -> None:
    numbered = _numbered(model, directories)
    model.versions = sorted(numbered)
    if not numbered:
        _report_none(model, directories)
    elif model.config:
        for version in _apply_policy(model):
            if numbered[version].name == str(version) or model.config.platform == "ensemble":
                model.served.append(version)
            else:
                cause = f"Triton takes this for version {version}, and then opens {version}/."
                fix = "Rename it to start with a letter, or move it."
                model.error(numbered[version], cause, fix)
