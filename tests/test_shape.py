"""What holds the source in shape, beside the import-linter contracts in pyproject.toml."""

import ast
import graphlib
import sys
from importlib.metadata import packages_distributions

import grimp
import tomllib
from packaging.utils import canonicalize_name

from support import CHECKOUT
from triton_runtime.gateway import requests

RUNTIME = CHECKOUT / "python/triton_runtime"


def nodes(root):
    for path in sorted(root.rglob("*.py")):
        yield from ((path, node) for node in ast.walk(ast.parse(path.read_text())))


def test_no_module_imports_itself_even_through_its_package():
    graph = grimp.build_graph("triton_runtime", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("triton_runtime.base.errors") < order.index("triton_runtime.cli.group")


def test_only_the_commands_read_the_environment():
    readers = {
        path.relative_to(RUNTIME).parts[0]
        for path, node in nodes(RUNTIME)
        if isinstance(node, ast.Attribute) and ast.unparse(node) in ("os.environ", "os.getenv")
    }
    assert readers == {"cli"}


def test_every_imported_package_is_declared():
    graph = grimp.build_graph("triton_runtime", include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules}
    others = imported - sys.stdlib_module_names - {"triton_runtime", "compression"}  # From 3.14.
    poetry = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["poetry"]
    declared, providers = set(poetry["dependencies"]), packages_distributions()
    assert "pydantic" in others
    assert [n for n in others if declared.isdisjoint(map(canonicalize_name, providers[n]))] == []


def test_the_types_of_requests_can_be_hashed():
    """Debian 12's Python 3.11 cannot make a union of one that cannot, and stops at the import."""
    bodies = [one for one in vars(requests).values() if isinstance(one, type(requests.Fields))]
    types = {kind for body in bodies for kind in vars(body).get("__annotations__", {}).values()}
    assert requests.Many[requests.ToolCall] in types
