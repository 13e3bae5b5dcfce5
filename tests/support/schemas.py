"""The schemas of the custom resources in k8s/. Each check raises AssertionError for a fault."""

import ast
import json
import re

from support import run
from triton_dev import environments, pins

POD_MONITOR = """
import sys
from cloudcoil.models.prometheus_operator.v1 import PodMonitor
PodMonitor.model_validate_json(sys.stdin.read(), extra="forbid", strict=True, by_name=False)
"""
PLAIN = {"str": str, "int": int, "bool": bool}


def _venv():
    return environments.venv("schemas", list(pins.read(pins.SCHEMAS)["wheels"].values()))


def check_pod_monitor(document):
    run(_venv() / "bin/python", "-c", POD_MONITOR, input=json.dumps(document))


def _kserves_types():
    """The type of each field, by class. The SDK is read, since an import needs a whole server."""
    types = {}
    for file in _venv().glob("lib/python3*/site-packages/kserve/models/v1*.py"):
        (model,) = (n for n in ast.parse(file.read_text()).body if isinstance(n, ast.ClassDef))
        assigned = (node for node in model.body if isinstance(node, ast.Assign))
        tables = {node.targets[0].id: ast.literal_eval(node.value) for node in assigned}
        names = tables["attribute_map"]
        types[model.name] = {names[own]: kind for own, kind in tables["openapi_types"].items()}
    return types


def check_kserve(document):
    """The SDK leaves Kubernetes's own types, such as a container, to Kubernetes."""
    types = _kserves_types()

    def check(value, kind):
        if many := re.fullmatch(r"list\[(.+)]|dict\(str, (.+)\)", kind):
            assert isinstance(value, list if many[1] else dict), f"{value} is no {kind}"
            for one in value if many[1] else value.values():
                check(one, many[1] or many[2])
        elif kind in types:
            for name, one in value.items():
                assert name in types[kind], f"{kind} has no {name}"
                check(one, types[kind][name])
        else:
            assert isinstance(value, PLAIN.get(kind, dict)), f"{value} is no {kind}"

    group, version = document["apiVersion"].split("/")
    kind = version.capitalize() + document["kind"]
    assert (group, kind in types) == ("serving.kserve.io", True)
    check(document, kind)
