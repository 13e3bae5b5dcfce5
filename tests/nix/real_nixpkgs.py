"""Every output against the real projects. `scripts/test --nixpkgs DIR` runs it."""

import json
import re

import jsonschema
import pytest
import tomllib

from support import CHECKOUT, run, write_tree
from support.nix import nix
from support.upstream import (
    checkout,
    evaluate,
    flake_of,
    host_nix_is_old,
    nixos,
    recent_nix,
    unit_of,
)
from triton_dev.nix import Store
from triton_runtime import settings
from triton_runtime.host.units import SHARED

PACKAGES = list(Store().packages())
LINUX = 'system = "x86_64-linux";'
WITH_OVERLAY = (
    f'import nixpkgs {{ {LINUX} overlays = [ (import (us + "/nix/overlay.nix")) ]; config = %s; }}'
)
DERIVATIONS = "builtins.mapAttrs (_: package: package.drvPath)"
FAULTS = "c: map (one: one.message) (builtins.filter (one: !one.assertion) c.assertions)"


@pytest.fixture(scope="module")
def flake(repository_copy):
    """Gives the arguments that name an output, with our inputs replaced by the checkouts."""

    def output(attribute):
        replaced = ("--override-input", "nixpkgs", flake_of("nixpkgs"))
        return [f"{repository_copy}#{attribute}", "--offline", "--no-write-lock-file", *replaced]

    return output


def instantiate(*output):
    """A pruned copy of nixpkgs may lack what an output needs, which says nothing of ours."""
    result = recent_nix(
        "eval", "--raw", *output, "--apply", "package: package.drvPath", status=None
    )
    if lacking := re.search(
        r"'/nix/store/\w+-source/(pkgs/\S+)'(: No such file| does not exist)", result.stderr
    ):
        pytest.skip(f"this checkout of nixpkgs lacks {lacking[1]}")
    assert result.stdout.endswith(".drv"), result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def derivations(flake):
    ours = f'all: {DERIVATIONS} (removeAttrs all [ "triton-runtime-py" ])'
    return json.loads(
        recent_nix("eval", "--json", *flake("packages.x86_64-linux"), "--apply", ours).stdout
    )


def test_every_package_instantiates(derivations):
    assert sorted(derivations) == sorted([*PACKAGES, "default"])


@pytest.mark.parametrize(
    "output",
    [
        "checks.x86_64-linux.demo",
        "checks.x86_64-linux.formatting",
        "devShells.x86_64-linux.default",
        "formatter.x86_64-linux",
    ],
)
def test_another_output_instantiates(flake, output):
    instantiate(*flake(output))


def test_the_poetry_application_instantiates():
    pkgs = 'import (us + "/tests/nix/stand-ins/older-nixpkgs.nix") nixpkgs'
    arguments = f"{{ pkgs = {pkgs}; poetry2nix = {checkout('poetry2nix')}; }}"
    application = f'import (us + "/nix/poetry-application.nix") {arguments}'
    assert "triton-runtime" in evaluate(f"({application}).drvPath")


def test_the_template_instantiates_with_flakes_and_without(repository_copy):
    inputs = {
        "triton-runtime": repository_copy,
        "triton-runtime/nixpkgs": flake_of("nixpkgs"),
    }
    flags = [word for name in inputs for word in ("--override-input", name, inputs[name])]
    by_flake = instantiate(
        f"path:{repository_copy}/template", "--offline", "--no-write-lock-file", *flags
    )
    places = ("-I", f"nixpkgs={checkout('nixpkgs')}", "-I", f"triton-runtime={repository_copy}")
    classic = f"import {repository_copy}/template {{ }}"
    assert instantiate(*places, "--impure", "--expr", classic) == by_flake


def test_the_overlay_has_the_flakes_packages_and_nixpkgs_accepts_their_meta(derivations):
    pkgs = WITH_OVERLAY % "{ allowUnfree = true; checkMeta = true; }"
    names = " ".join(map(json.dumps, PACKAGES))
    found = evaluate(f"let pkgs = {pkgs}; in {DERIVATIONS} (pkgs.lib.getAttrs [ {names} ] pkgs)")
    assert found == {name: derivations[name] for name in PACKAGES}


def test_the_overlay_asks_before_an_unfree_package():
    pkgs = WITH_OVERLAY % "{ }"
    assert evaluate(f"({pkgs}).triton-onnxruntime-backend.drvPath")
    assert "has an unfree license" in evaluate(f"({pkgs}).triton-server.drvPath", status=1)
    allowed = WITH_OVERLAY % '{ allowUnfreePredicate = p: p.pname == "triton-server"; }'
    assert evaluate(f"({allowed}).triton-server.drvPath")


def test_another_platform_and_an_old_nix_are_told_so(flake):
    arm = 'import us { pkgs = import nixpkgs { system = "aarch64-linux"; }; }'
    assert "only for x86_64-linux" in evaluate(f"({arm}).triton-env.drvPath", status=1)
    said = nix("nix", "eval", *flake("triton-env.drvPath"), status=None).stderr
    assert ("needs Nix 2.18 or later" in said) == host_nix_is_old()


def test_flox_finds_every_entry_and_gets_the_flakes_packages(derivations):
    arguments = f"""{{
        nixpkgs-flake = {{ outPath = nixpkgs; lib = import (nixpkgs + "/lib"); }};
        source-ref = {{ type = "path"; path = toString us; dir = ".flox"; }};
        catalog-lockfile = builtins.toFile "lock" ''{{"catalogs": {{}}}}'';
        {LINUX}
    }}"""
    built = f"(import {checkout('flox')}/package-builder/nef {arguments}).reflect.packages"
    assert evaluate(f"{DERIVATIONS} {built}") == {name: derivations[name] for name in PACKAGES}


@pytest.mark.parametrize("project", [".", "template"])
def test_a_manifest_fits_floxs_schema(project):
    schema = json.loads((checkout("flox") / "cli/schemas/manifest-v1.schema.json").read_bytes())
    manifest = tomllib.loads((CHECKOUT / project / ".flox/env/manifest.toml").read_text())
    jsonschema.validate(manifest, schema)


def test_the_units_text_is_sound_hardened_and_holds_no_secret(tmp_path):
    options = """
        models = [ "e5=hf://org/50%$x" (us + "/template/models") ];
        host = "0.0.0.0"; acceleration = "cuda";
        apiKeyFile = "/run/keys/api"; environmentFile = "/run/keys/env";
        tls = { certificateFile = "/run/keys/cert"; keyFile = "/run/keys/key"; };
        settings = { TRITON_RUN_UPDATE = true; TRITON_BACKEND_CONFIG = ''a "b" 5%''; };
    """
    text, derivation = unit_of(options, "nixpkgs")
    lines = text.splitlines()
    for section in SHARED.keys() - {"own_variables", "before_gpus"}:
        assert {f"{name}={value}" for name, value in SHARED[section].items()} <= {*lines}
    assert {
        "DynamicUser=true",
        "LoadCredential=TRITON_TLS_KEY_FILE:/run/keys/key",
        'Environment="TRITON_TLS_KEY_FILE=%d/TRITON_TLS_KEY_FILE"',
        r'Environment="TRITON_BACKEND_CONFIG=a \"b\" 5%%"',
    } <= {*lines}
    assert '"run" "--" "e5=hf://org/50%%$$x"' in text
    assert exec_lines(text)[1:] == ["ExecReload=triton-runtime reload"]
    assert "CUDA_VISIBLE_DEVICES" not in text
    assert text.count("modprobe@nvidia_uvm.service") == 2
    held = nix("nix-store", "--query", "--references", derivation).stdout
    assert all(name in held for name in ("backend-cuda", "python-backend", "triton-model-models"))

    # The program has not been built, and nothing else may be amiss.
    started = re.sub(r'(Exec\w+)="[^"]+"', r'\1="/bin/true"', text)
    unit = write_tree(tmp_path, {"triton.service": started}) / "triton.service"
    assert "triton" not in run("systemd-analyze", "verify", unit).stderr


def test_without_acceleration_it_gets_no_gpu_and_the_firewall_opens_on_request():
    options = (
        'models = [ "m" ]; port = 9000; openFirewall = true; settings.TRITON_RUN_GRPC_PORT = 9001;'
    )
    wanted = 'c: [ c.systemd.units."triton.service".text c.networking.firewall.allowedTCPPorts ]'
    text, ports = nixos(options, wanted)
    assert ports == [9000, 9001]
    assert "CUDA_VISIBLE_DEVICES=-1" in text
    assert "DeviceAllow" not in text


def test_mistakes_in_the_module_are_explained():
    declared = (one for group in settings.GROUPS for one in settings.declarations(group).values())
    secrets = sorted({one.variable for one in declared if one.kind.is_secret})
    given = " ".join(f'{name} = "x";' for name in secrets)
    options = f'host = "0.0.0.0"; tls.keyFile = "/k"; settings = {{ {given} }};'
    said = "\n".join(nixos(options, FAULTS))
    for cause in ("nothing to serve", "with no key", "needs both", *secrets):
        assert cause in said
    assert "services.triton" not in "\n".join(nixos('models = [ "m" ];', FAULTS))
    in_store = nixos('apiKeyFile = us + "/LICENSE";', "c: c.services.triton.apiKeyFile", status=1)
    assert "outside the Nix store" in in_store


def exec_lines(text):
    """Return each Exec line of a unit, with no quotes and with only the names of store files."""
    plain = re.sub(r'"|/nix/store/\w+-(\S+/)?', "", text)
    starts = ("ExecStartPre=", "ExecStart=", "ExecStartPost=", "ExecReload=")
    return [line for start in starts for line in plain.splitlines() if line.startswith(start)]


def test_a_file_outside_the_store_is_checked_served_and_reloaded_at_the_modules_address():
    options = 'deploymentFile = "/srv/a 5%.toml"; host = "::1"; port = 9000; openFirewall = true;'
    wanted = 'c: [ c.systemd.units."triton.service".text c.networking.firewall.allowedTCPPorts ]'
    text, ports = nixos(options, wanted)
    check = "python3.12 -I check_deployment.py /srv/a 5%%.toml [::1]:9000 --adds-installed"
    assert exec_lines(text) == [
        f"ExecStartPre={check}",
        "ExecStart=triton-runtime run --host=::1 --port=9000 -- /srv/a 5%%.toml",
        f"ExecReload={check}",
        "ExecReload=triton-runtime reload --port=9000 -- /srv/a 5%%.toml",
    ]
    assert {'RequiresMountsFor="/srv/a 5%%.toml"', "Wants=network-online.target"} <= {
        *text.splitlines()
    }
    assert ports == [9000]


def test_a_deployment_in_nix_becomes_a_file_in_the_store():
    options = 'deployment = { installed = false; models.e5.source = "hf://org/e5"; };'
    unit = 'c.systemd.units."triton.service".text'
    text, inputs = nixos(
        options, f"c: [ {unit} (builtins.attrNames (builtins.getContext {unit})) ]"
    )
    (derivation,) = (path for path in inputs if path.endswith("-triton.toml.drv"))
    (shown,) = json.loads(recent_nix("derivation", "show", derivation).stdout).values()
    content = json.loads(shown["env"]["__json"])["value"]
    assert content == {"installed": False, "models": {"e5": {"source": "hf://org/e5"}}}
    assert f'"--port=8000" "--" "{shown["outputs"]["out"]["path"]}"' in text
    assert "TRITON_RUN_INSTALLED=false" in text
    assert "--adds-installed" not in text
    assert "RequiresMountsFor" not in text


def test_mistakes_with_a_deployment_are_explained(tmp_path):
    def said(options):
        return "\n".join(one for one in nixos(options, FAULTS) if "services.triton" in one)

    found = said("""
        models = [ "m" ]; settings.TRITON_RUN_GRPC_PORT = 8001; deploymentFile = "/tmp/a.toml";
        deployment.listen = "0.0.0.0:8000";
        deployment.instances.a = { gpus = [ 0 ]; env.HF_TOKEN = "x"; };
    """)
    causes = ("Keep one", "has a string", "give 127.0.0.1:8000", "no gRPC port", "instance GPUs")
    for cause in (*causes, "put HF_TOKEN in the store", "a /tmp of its own"):
        assert cause in found
    text = 'listen = "localhost:9000"\n[instances.cpu]\ngpus = []\n'
    by_path = f"deploymentFile = {write_tree(tmp_path, {'a.toml': text}) / 'a.toml'};"
    assert 'has listen = "localhost:9000"' in said(by_path)
    assert (
        said(f"{by_path} port = 9000; models = [ pkgs.triton-runtime.triton-model-minilm ];") == ""
    )
    assert "ends in .toml" in nixos('deploymentFile = "/srv/models";', FAULTS, status=1)


@pytest.mark.parametrize(("mode", "is_refused"), [("symlink", True), ("0444", False)])
def test_a_link_from_etc_into_the_store_is_refused(mode, is_refused):
    entry = f'environment.etc."triton/a.toml" = {{ text = ""; mode = "{mode}"; }};'
    said = nixos('deploymentFile = "/etc/triton/a.toml";', FAULTS, rest=entry)
    assert any("would miss its changes" in one for one in said) == is_refused


def test_the_reference_of_its_options_is_current():
    page = evaluate('import (us + "/nix/nixos/reference.nix") (import (nixpkgs + "/lib"))')
    assert page == (CHECKOUT / "docs/nixos-options.md").read_text(), (
        "Run scripts/reference --nixpkgs."
    )
