"""The rules of docs/architecture.md."""

import re

from support import CHECKOUT

PACKAGE = CHECKOUT / "python/triton_runtime"
GROUND = {"errors", "files", "merging", "process", "protocol", "redaction", "settings"}
PARTS = {"client", "fetch", "gateway", "host", "repository", "sources", "store", "supervisor"}
PARTS |= {"images"}
JOBS = {"assembly", "check", "director", "manage", "pin", "preflight", "resolve", "serve"}
JOBS |= {"bundle", "status", "talk"}
MAY_IMPORT = {
    **dict.fromkeys(GROUND | {"__init__"}, GROUND),
    **dict.fromkeys(PARTS | JOBS, GROUND | PARTS),
    "serve": GROUND | PARTS | {"preflight"},
    "bundle": GROUND | PARTS | {"__version__"},
    "demo": GROUND | PARTS | JOBS,
    "cli": GROUND | PARTS | JOBS | {"demo", "__version__"},
    "__main__": {"cli"},
}


def modules():
    for path in PACKAGE.rglob("*.py"):
        yield path.relative_to(PACKAGE).parts[0].removesuffix(".py"), path, path.read_text()


def test_imports_point_down():
    for package, path, source in modules():
        imported = re.findall(r"(?:from|import) triton_runtime(?:\.| import )(\w+)", source)
        assert set(imported) <= MAY_IMPORT[package] | {package}, path


def test_only_the_edge_reads_the_environment():
    assert {package for package, _, source in modules() if "os.environ" in source} == {"cli"}
