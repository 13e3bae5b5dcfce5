"""A deployment's file as a bundle carries it, with its models installed beside it."""

import json
import logging
import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from triton_runtime.base.redaction import SECRET_WORD
from triton_runtime.base.text import Json
from triton_runtime.deployment import Deployment
from triton_runtime.deployment.locations import BUNDLED, DEFAULTS_FILE
from triton_runtime.models.store import envfile
from triton_runtime.models.store.records import Choices

log = logging.getLogger(__name__)

# What has been applied by the time that a model is packed.
SOURCE_KEYS = ("source", *vars(Choices()))


def _toml(value: object) -> str:
    """Return a value in TOML's inline form, whose strings and numbers are written as JSON's are."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(value[key])}" for key in value) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """Leave out what looks like a secret, since anyone on the other host can read a release."""
    kept = {}
    for name, value in variables.items():
        if re.search(SECRET_WORD, name, re.I) and not name.endswith("_FILE"):
            log.warning("%s stays out of the bundle. Set it on the host that serves.", name)
        else:
            kept[name] = value
    return kept


def bundled_files(deployment: Deployment, models: Collection[str]) -> dict[str, bytes]:
    """Return the files that describe the same deployment in a release, by their paths there."""
    assert deployment.file
    root: Json = {key: value for key, value in deployment.file.root.items() if key != "repository"}
    root |= {"sources": sorted(models), "installed": False}
    root["models"] = {
        name: {key: value for key, value in table.items() if key not in SOURCE_KEYS}
        for name, table in root.get("models", {}).items()
    }
    root["instances"] = {
        name: table | {"env": _without_secrets(table.get("env", {}))}
        for name, table in root.get("instances", {}).items()
    }
    sections = {key: root.pop(key, {}) for key in ("models", "instances", "profiles")}
    lines = [f"{key} = {_toml(value)}" for key, value in root.items()]
    for section, tables in sections.items():
        for name, table in tables.items():
            lines += ["", f"[{section}.{_toml(name)}]"]
            lines += (f"{_toml(key)} = {_toml(value)}" for key, value in table.items())
    files = {BUNDLED: "\n".join([*lines, ""]).encode()}
    if variables := _without_secrets(deployment.variables):
        path = PurePosixPath(BUNDLED).parent / DEFAULTS_FILE
        files[str(path)] = envfile.encode(variables, "triton-runtime bundle create")
    return files
