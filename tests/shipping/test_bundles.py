"""`triton-runtime bundle` on small packages, with the real Nix."""

import hashlib
import io
import json
import random
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from support import SAMPLES, run, snapshot, write_tree
from support.bundles import WEIGHTS, Operator, add_to_store, make_keys
from support.commands import contents
from support.nix import nix
from support.samples import as_bytes, ensemble, model
from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle import archive
from triton_runtime.shipping.bundle.reading import Bundle
from triton_runtime.shipping.nix import keys, nar
from triton_runtime.shipping.nix.paths import CacheEntry, PathInfo

pytestmark = pytest.mark.slow


@pytest.fixture
def operator(tmp_path, scratch):
    return Operator(tmp_path / "a dir, 100% $odd?", scratch / "the store")


def rewrite(bundle, change):
    """Pack it again, as someone without the key could."""
    with tarfile.open(bundle) as source:
        members = {member.name: source.extractfile(member).read() for member in source}

    change(members)
    entries = (archive.Entry.of(name, content) for name, content in members.items())
    bundle.write_bytes(b"".join(archive.serialise(entries)))


def test_our_archives_and_names_are_those_of_nix(tmp_path):
    files = {"a/é": b"12345678", "B": b"", "link": Path("/nowhere"), "empty": None, "x": b"#!"}
    write_tree(tmp_path / "t", files).joinpath("x").chmod(0o755)
    added = add_to_store(tmp_path / "t", {})
    archive = b"".join(nar.serialise(nar.scan(added)))
    assert PathInfo.of("t", nar.scan(added)).path == str(added)
    nar.restore(io.BytesIO(archive).read, tmp_path / "again")
    assert b"".join(nar.serialise(nar.scan(tmp_path / "again"))) == archive
    modes = [
        [(p.lstat().st_mode, p.lstat().st_mtime) for p in sorted(top.rglob("*"))]
        for top in (added, tmp_path / "again")
    ]
    assert modes[0] == modes[1]
    program = nar.HostFile(tmp_path / "t/x", 2, hashlib.sha256(b"#!").hexdigest())
    tree = {"a": {"é": b"12345678"}, "B": b"", "link": Path("/nowhere"), "empty": {}, "x": program}
    assert PathInfo.of("t", tree).path == str(add_to_store(tmp_path / "t", {}))


@pytest.mark.parametrize("name", ["..", "../out", "a/b", ""])
def test_an_archive_stays_in_its_place(tmp_path, name):
    archive = b"".join(nar.serialise({"a": tmp_path, name: b"x"}))
    with pytest.raises(Error, match="malformed"):
        nar.restore(io.BytesIO(archive).read, tmp_path / "in")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_our_keys_are_those_of_nix(operator, tmp_path):
    stem = tmp_path / "ours"
    secret, public = map(Path, operator.run("bundle", "keygen", stem).stdout.splitlines())
    assert (secret.name, secret.stat().st_mode & 0o777) == ("ours.secret", 0o600)
    converted = nix("nix", "key", "convert-secret-to-public", input=secret.read_text()).stdout
    assert converted == public.read_text().strip()
    assert "already exists" in operator.run("bundle", "keygen", secret, status=1).stderr
    assert "no name" in operator.run("bundle", "keygen", f"{stem}2", "--name=a:b", status=1).stderr

    operator.secret, operator.public = secret, public
    operator.create("b", operator.package("one"))
    assert operator.first_install("b").returncode == 0
    assert operator.installed("bin/triton-serve") == "one"
    cache = ("--store", "file:///proc/self/cwd/cache", "--trusted-public-keys", converted)
    release = json.loads(operator.run("bundle", "inspect", operator.root / "b", "--json").stdout)[
        "release"
    ]
    nix(
        "nix",
        "store",
        "verify",
        "--recursive",
        "--sigs-needed",
        "1",
        *cache,
        release,
        cwd=operator.root / "bare/empty",
    )

    name, _, digits = secret.read_text().partition(":")
    secret.write_text(f"{name}:{'AB'[digits[0] == 'A']}{digits[1:]}")
    assert "is damaged" in operator.create("c", operator.package("one"), status=1).stderr


def test_inspect_needs_no_key_and_no_store(tmp_path, scratch):
    operator = Operator(tmp_path, scratch)
    operator.add("m", write_tree(operator.root / "m", as_bytes(model(2))))
    base = operator.package("one")
    operator.create("1", base, "--date", "2026-01-31T13:00+01:00")
    said = operator.create("2", base, "--model", "m", "--since", operator.root / "1").stderr
    assert f"{hashlib.sha256((operator.root / '2').read_bytes()).hexdigest()}  2\n" in said
    first, second = (
        json.loads(operator.run("bundle", "inspect", operator.root / name, "--json").stdout)
        for name in "12"
    )
    assert (first["created"], first["verified"]) == ("2026-01-31T12:00:00Z", False)
    assert first["packages"][0]["path"] == str(base)
    assert len(WEIGHTS) < first["packages"][0]["bytes"] < first["bytes"]
    assert second["packages"][0]["bytes"] is None
    assert second["model_bytes"] == {"m": sum(map(len, operator.published().values()))}
    text = operator.run("bundle", "inspect", operator.root / "2").stdout
    assert re.search(r"release-1, unchecked(.|\n)*small-1.0 +in the base", text)
    old = operator.run("bundle", "inspect", SAMPLES / "bundle-1.bundle").stdout
    assert re.search(r"Created +unknown(.|\n)*identity_fp32", old)


def test_the_same_paths_key_and_date_give_the_same_bytes(operator):
    for name in "ab":
        operator.create(name, operator.package("one"), "--date", "2026-01-31")
    assert (operator.root / "a").read_bytes() == (operator.root / "b").read_bytes()
    assert "already exists" in operator.create("a", operator.package("two"), status=1).stderr


def test_any_changed_byte_is_found(operator):
    operator.create("b", operator.package("one"))
    bundle, key = operator.root / "b", keys.read_public(operator.public)
    whole, chance = bundle.read_bytes(), random.Random(0)
    with tarfile.open(bundle) as source:
        # Headers, the ends of contents, and padding.
        places = [
            place
            for member in source
            for start, end in [(member.offset_data, member.offset_data + member.size)]
            for place in (member.offset + 155, start - 1, start, end - 4, end, end + 1)
        ]
    places += [*chance.sample(range(1100), 60), *chance.sample(range(len(whole)), 10)]
    damaged = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    Bundle(bundle, key).verify()
    damaged.append(
        b"#!/bin/sh\n# A triton-runtime installer. Its bundle starts at byte 99.\n".ljust(99)
        + whole
    )
    for content in (*damaged, whole[:-1], whole[:-1] + b"x", whole + b"\0", whole[:700], b""):
        bundle.write_bytes(content)
        with pytest.raises(Error, match=r"Copy it again|Check (both|the) file"):
            Bundle(bundle, key).verify()


def test_only_the_given_key_counts(operator, tmp_path):
    operator.create("b", operator.package("one"))
    trusting = f"trusted-public-keys = {operator.public.read_text()}\n"
    trusting += f"secret-key-files = {shutil.copy(operator.secret, tmp_path)}\nrequire-sigs = false"
    for name, message in (("release-1", "another key of that name"), ("other", "is other")):
        _, public = make_keys(tmp_path / name, name)
        assert message in operator.install("b", trust=public, status=1, NIX_CONFIG=trusting).stderr
        assert "untrusted" in operator.first_install("b", public).stderr
    assert "is a secret key" in operator.install("b", trust=operator.secret, status=1).stderr
    assert not list(operator.store.glob("nix/store/*-*"))


def test_a_key_may_be_saved_on_windows(operator):
    for file in (operator.secret, operator.public):
        file.write_bytes(f"{file.read_text()} \r\n".encode("utf-16"))
    operator.create("b", operator.package("one"))
    said = operator.run("bundle", "verify", operator.root / "b", "--trust", operator.public).stdout
    assert "signed by release-1" in said


def test_content_addressed_paths_cannot_be_swapped(operator):
    operator.create("b", operator.package("one"))
    operator.create("other", operator.package("two"))
    with tarfile.open(operator.root / "other") as other:
        nars = [other.extractfile(m).read() for m in other if m.name.endswith(".zst")]
    rewrite(
        operator.root / "b",
        lambda members: members.update({n: nars[0] for n in members if n.endswith(".zst")}),
    )
    assert "is damaged" in operator.install("b", status=1).stderr
    assert not operator.store.exists()
    assert "does not match its signed hash" in operator.first_install("b").stderr
    assert not list(operator.store.glob("nix/store/*-*"))


def test_a_seal_cannot_vouch_for_itself(operator):
    operator.create("b", operator.package("one"))

    def forge(members):
        info, archive = list(members)[:2]
        members[archive] = b"".join(nar.serialise({"install": b"echo forged"}))
        forged = CacheEntry.uncompressed(PathInfo.of("seal", {"install": b"echo forged"})).text()
        zeros = "0" * 32
        members[info] = re.sub(r"/\w{32}(?=[-.])", f"/{zeros}", forged).encode()

    rewrite(operator.root / "b", forge)
    assert "is damaged" in operator.install("b", status=1).stderr
    result = operator.first_install("b")
    assert (result.stdout, "untrusted" in result.stderr) == ("", True)


def test_parts(operator):
    parts = operator.create("b", operator.package("one"), "--split", "100k").stdout.splitlines()
    assert [Path(part).name for part in parts] == [f"b.00{n}-of-004" for n in (1, 2, 3, 4)]
    second, content = Path(parts[1]), Path(parts[1]).read_bytes()
    assert len(content) == 100_000
    second.unlink()
    assert "lacks b.002-of-004" in operator.install("b", status=1).stderr
    second.write_bytes(content[:-1])
    assert "b.002-of-004 is shorter" in operator.install("b", status=1).stderr
    assert not operator.store.exists()
    second.write_bytes(content)
    operator.install("b.003-of-004")
    assert operator.installed("bin/triton-serve") == "one"
    for size in ("0", "12", "big", "-1G"):
        assert "700M" in operator.create("c", parts[0], f"--split={size}", status=2).stderr


def test_updates_need_their_base_and_the_last_release_is_one_rollback_away(operator):
    base = add_to_store(operator.root / "base", {"lib/big": WEIGHTS[::-1]})
    operator.create("1", base, operator.package("one"))
    operator.create("2", base, operator.package("two"), "--since", operator.root / "1")
    operator.create("3", base, operator.package("three"), "--since", operator.root / "2")
    assert (operator.root / "3").stat().st_size < 1.2 * len(WEIGHTS)
    assert "is an update to 1" in operator.install("2", status=1).stderr
    assert not operator.store.exists()
    assert "is an update to 1" in operator.first_install("2").stderr

    operator.install("1")
    for _ in range(2):
        operator.install("2")
    operator.roll_back()
    assert operator.installed("bin/triton-serve") == "one"
    garbage = nix("nix-store", "--add", operator.public, store=operator.store).stdout.strip()
    operator.install("3", NIX_CONFIG="min-free = 1000000000000000\nmax-free = 2000000000000000")
    assert operator.installed("bin/triton-serve") == "three"
    operator.roll_back()
    assert operator.installed("bin/triton-serve") == "one"
    assert Path(f"{operator.store}{garbage}").exists()


def test_a_model_travels_with_its_steps_and_provenance(tmp_path, scratch):
    operator = Operator(tmp_path, scratch)
    source = write_tree(operator.root / "source", as_bytes(ensemble(a=2)))
    sha256 = operator.add("m", source / "m").stdout.strip()
    operator.create("1", operator.package("one"), "--model", "m")
    said = json.loads(operator.install("1", "--json").stdout)
    assert (said["models"]["m"], sorted(said["models"])) == (sha256, ["a", "m"])
    for path, content in operator.published().items():
        assert operator.installed(f"share/models/{path}") == content.decode()
    origin = json.loads(operator.installed("share/triton-runtime/provenance/m.json"))
    assert (origin["source_identity"], origin["local_manifest_sha"]) == (f"{source}/m", sha256)
    nix("nix-store", "--verify", "--check-contents", store=operator.store)

    dropped = operator.create("2", operator.package("one"), "--since", operator.root / "1")
    assert "removes the model m" in dropped.stderr
    missing = operator.create("3", operator.package("one"), "--model", "nothing", status=1)
    assert "'nothing'" in missing.stderr
    rival = add_to_store(operator.root / "rival", {"share/models/m/config.pbtxt": ""})
    assert "another model named m" in operator.create("3", rival, "--model=m", status=1).stderr
    assert not (operator.root / "3").exists()


@pytest.mark.parametrize("full", ["store", "output", "packing"])
def test_a_full_disk_changes_nothing(operator, triton_env, full):
    package = operator.package("one")
    operator.create("b", package)
    disks = {"store": operator.store, "packing": operator.root / ".cache"}
    disk = disks.get(full, operator.root / "usb")
    disk.mkdir(exist_ok=True)
    command = [
        "install",
        operator.root / "b",
        "--trust",
        operator.public,
        "--store",
        operator.store,
    ]
    if full in ("output", "packing"):
        command = [
            "create",
            (disk if full == "output" else operator.root) / "c",
            package,
            "--key",
            operator.secret,
        ]
    small = ("bwrap", "--dev-bind", "/", "/", "--size", "200000", "--tmpfs", disk)
    script = ("sh", "-c", '"$@"; status=$?; find "$0" -type f; exit $status', disk)
    program = (triton_env / "bin/triton-runtime", "bundle", *command)
    result = run(*small, *script, *program, env=operator.environment(), status=1)
    assert re.search(r"(needs .* of space, and has|has no space) .* Free some", result.stderr)
    assert result.stdout == ""
    assert not operator.profile.is_symlink()


def test_what_is_not_a_package_a_bundle_or_a_profile(operator):
    package = operator.package("one")
    assert "not from Nix or Flox" in operator.create("b", operator.root, status=1).stderr
    assert "does not exist" in operator.create("b", operator.root / "result", status=1).stderr
    assert "collide" in operator.create("b", package, operator.package("two"), status=1).stderr
    assert "no bundle at" in operator.install("b", status=1).stderr
    assert "not a bundle" in operator.install("release.public", status=1).stderr
    operator.create("b", package)
    before = snapshot(operator.root / "packages"), contents(operator.root / "packages")
    refusal = operator.install("b", "--profile", operator.root / "packages", status=1)
    assert "not a Nix profile" in refusal.stderr
    assert (snapshot(operator.root / "packages"), contents(operator.root / "packages")) == before


def test_format_1_installs(operator):
    operator.install(SAMPLES / "bundle-1.bundle", trust=SAMPLES / "bundle-1.public")
    assert operator.installed("bin/triton-serve") == "a sample\n"
    assert "identity_fp32" in operator.installed("share/models/identity_fp32/config.pbtxt")


def test_a_new_manifest_has_the_fields_of_the_first_which_refuses_any_other(operator):
    def fields(file):
        with tarfile.open(file) as bundle:
            archive = bundle.extractfile(bundle.getmembers()[1])
            manifest = json.loads(nar.files_in(archive.read, 10**6)["manifest.json"])
        return manifest["format"], list(manifest), list(manifest["files"][0])

    operator.create("b", operator.package("one"))
    assert fields(operator.root / "b") == fields(SAMPLES / "bundle-1.bundle")
