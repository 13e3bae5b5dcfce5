"""The SBOM of real closures, against their files."""

import json
import os
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from support import python_model, write_tree
from support.bundles import Operator
from support.nix import closure
from triton_runtime.shipping import sbom
from triton_runtime.shipping.nix.paths import PathInfo
from triton_runtime.shipping.sbom.libraries import projects

pytestmark = pytest.mark.slow


def compiled(paths):
    files = (Path(top, name) for path in paths for top, _, names in os.walk(path) for name in names)
    for file in (file for file in files if not file.is_symlink()):
        with file.open("rb") as opened:
            if opened.read(4) == b"\x7fELF":
                yield str(file)


def locations(component):
    return [one["location"] for one in component.get("evidence", {}).get("occurrences", ())]


def licence(component):
    return component["licenses"][0]["license"]["name"]


@pytest.fixture(scope="module")
def text(triton_env, tmp_path_factory):
    """With a model that has a wheel, and a library that nobody declares."""
    operator = Operator(tmp_path_factory.mktemp("sbom"), Path("/unused"))
    files = python_model("m", "x") | {
        "m/1/libsecret.so.1": b"\x7fELF",
        "m/python-packages/3.12/own-1.dist-info/METADATA": "Name: Own\nVersion: 1\n",
        "m/python-packages/3.12/own-1.dist-info/RECORD": "own.so,,\n",
        "m/python-packages/3.12/own.so": b"\x7fELF",
    }
    source = write_tree(operator.root / "source", files)
    operator.create("b", triton_env, source, "--no-trial")
    with tarfile.open(operator.root / "b") as bundle:
        return bundle.extractfile("sbom.cdx.json").read().decode()


def test_it_is_valid_and_connected(text):
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    document = json.loads(text)
    known = {component["bom-ref"] for component in document["components"]}
    assert len(known) == len(document["components"])
    assert {name for edge in document["dependencies"] for name in edge["dependsOn"]} == known
    models = {c["name"] for c in document["components"] if c["type"] == "machine-learning-model"}
    assert {"m", "minilm", "minilm_onnx"} <= models


def test_each_compiled_file_has_one_owner(text, triton_env):
    components = json.loads(text)["components"]
    owners = Counter(place for component in components for place in locations(component))
    own = {place.partition("-triton-model-m/")[2] for place in owners} - {""}
    assert own == {"1/libsecret.so.1", "python-packages/3.12/own.so"}
    packaged = {place: count for place, count in owners.items() if "-model-m/" not in place}
    assert packaged == dict.fromkeys(compiled(closure(triton_env)), 1)
    unknown = {c["name"] for c in components if locations(c) and licence(c) == "NOASSERTION"}
    assert unknown == {"libsecret", "Own"}
    assert all(map(licence, components))


def test_it_has_what_scanners_match_on(text):
    components = json.loads(text)["components"]
    purls = {component.get("purl", "").partition("@")[0] for component in components}
    assert {"pkg:pypi/numpy", "pkg:pypi/nvidia-pytriton", "pkg:conda/openssl"} <= purls
    assert "pkg:conda/patchelf" not in purls
    cpes = {
        component.get("cpe", "").removeprefix("cpe:2.3:a:").rstrip(":*") for component in components
    }
    assert cpes >= {
        *("openssl:openssl:3.0.2", "haxx:libcurl:7.81.0", "xmlsoft:libxml2:2.9.13"),
        *("gnu:gnutls:3.7.3", "gmplib:gmp:6.2.1", "libssh:libssh:0.9.6", "gnu:glibc:2.34"),
        *("libarchive:libarchive:3.6.0", "bzip:bzip2:1.0.8", "nghttp2:nghttp2:1.43.0"),
        "nvidia:triton_inference_server:24.10",
    }
    assert ":26.02:" in projects()["triton-inference-server"].identifier("2.66.0")


def test_so_does_each_of_pytorchs(torch_env):
    paths = closure(torch_env)
    infos = {path: PathInfo(path, "", 0) for path in paths}
    components = json.loads(sbom.describe("release", [torch_env], infos, []))["components"]
    assert sorted(place for one in components for place in locations(one)) == sorted(
        compiled(paths)
    )
    (mkl,) = (one for one in components if one["name"] == "mkl")
    assert ("Intel" in licence(mkl), len(locations(mkl)) > 1) == (True, True)
