"""Bundles that a fuzzer or a hand has made to break the reader, though their signature is right."""

import json
import random
from dataclasses import replace

import pytest

from triton_runtime.base.errors import Error
from triton_runtime.host.prefix import PROFILE
from triton_runtime.shipping.bundle import archive, contents, seal
from triton_runtime.shipping.bundle.reading import CACHE, Bundle, entry_name
from triton_runtime.shipping.nix import compression, keys, nar
from triton_runtime.shipping.nix.direct import DirectStore
from triton_runtime.shipping.nix.paths import CacheEntry, PathInfo
from triton_runtime.shipping.site.install import Site
from triton_runtime.shipping.site.profile import ReleaseProfile

TREE = {"a": b"first", "b": b"second", "link": nar.RawLink("a")}
NAR = b"".join(nar.serialise(TREE))
INFO = PathInfo.of("small", TREE)
ENTRY = CacheEntry.uncompressed(INFO)


class Forger:
    def __init__(self, root):
        self.root, self.file = root, root / "bundle"
        self.key = keys.read_secret(keys.write_pair(root / "key", None)[0])

    def write(self, narinfo=None, body=NAR, edit=lambda text: text, label="{}", **fields):
        narinfo = ENTRY.text().encode() if narinfo is None else narinfo
        content = f"{CACHE}/{ENTRY.url}"
        members = [
            archive.Entry.of(entry_name(INFO.path), narinfo),
            archive.Entry.of(content, body),
        ]
        manifest = {"format": 1, "release": INFO.path, "roots": [], "models": {}, "base": None}
        manifest |= {"closure": {INFO.path: 2**20}, "carried": {INFO.path: content}}
        manifest |= {"files": [vars(entry.member) for entry in members], **fields}
        tree = {"manifest.json": edit(json.dumps(manifest).encode()), "label.json": label.encode()}
        sealed = b"".join(nar.serialise(tree))
        signed = CacheEntry.uncompressed(replace(PathInfo.of("", tree), path=seal.PATH))
        signed = replace(signed, info=replace(signed.info, is_content_addressed=False))
        start = [archive.Entry.of(seal.INFO, signed.signed(self.key))]
        start.append(archive.Entry.of(seal.ARCHIVE, sealed))
        self.file.write_bytes(b"".join(archive.serialise([*start, *members])))

    def inspect(self):
        return contents.as_text(contents.in_full(Bundle(self.file, None), False))

    def install(self, name="target"):
        root = self.root / name
        site = Site(DirectStore(root), ReleaseProfile(root / PROFILE))
        site.install(Bundle(self.file, self.key.public), self.key.public)
        return site.store.on_disk(INFO.path)


@pytest.fixture
def forger(fast):
    return Forger(fast)


def test_a_sound_one_installs(forger):
    forger.write()
    assert (forger.install() / "link").read_bytes() == b"first"


@pytest.mark.parametrize(
    "fields",
    [
        {"release": "/etc"},
        {"release": None},
        {"roots": 1},
        {"models": {"m": 1}},
        {"base": []},
        {"closure": {INFO.path: "1"}},
        {"closure": {INFO.path: 10**400}},
        {"closure": {INFO.path: 1, "/nix/store/../x": 1}},
        {"carried": {INFO.path: "absent"}},
        {"files": [{"name": "\ud800", "size": 1, "sha256": ""}]},
        {"files": [{"name": "a", "size": -1, "sha256": ""}]},
        {"label": '{"created": 1}'},
        {"label": '{"model_sizes": []}'},
        {"label": "[" * 100_000},
    ],
    ids=lambda fields: ascii(fields)[:50],
)
def test_a_manifest_of_the_wrong_shape(forger, fields):
    forger.write(**fields)
    with pytest.raises(Error, match="manifest that cannot be read"):
        forger.inspect()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"StorePath: /nix/store/", b"StorePath: /nix/store/../../../escaped-"),
        (b"-small\n", b"-other\n"),
        (b"URL: nar/", b"URL: ../../"),
        (b"NarSize", b"Size"),
        (b"NarSize: ", b"NarSize: 99999"),
        (b"NarHash: sha256:", b"NarHash: sha256:zzz"),
        (b"References: ", b"References: ../../etc"),
        (b"none", b"\xbb"),
    ],
)
def test_an_entry_that_disagrees_with_the_manifest(forger, old, new):
    forger.write(ENTRY.text().encode().replace(old, new))
    with pytest.raises(Error, match="has a malformed cache/"):
        forger.install()
    assert {path.name for path in forger.root.iterdir()} <= {
        *("bundle", "key.secret", "key.public", "target")
    }


def nested(depth):
    return {"d": nested(depth - 1)} if depth else b""


ARCHIVES = {
    "a name twice": NAR.replace(b"b\0", b"a\0"),
    "an empty link": b"".join(nar.serialise(nar.RawLink(""))),
    "a NUL in a link": b"".join(nar.serialise(nar.RawLink("a\0b"))),
    "a long name": b"".join(nar.serialise({"n" * 256: b""})),
    "too deep": b"".join(nar.serialise(nested(nar.MAX_DEPTH + 1))),
}


@pytest.mark.parametrize("case", ARCHIVES)
def test_a_malformed_archive(forger, case):
    body = ARCHIVES[case]
    forger.write(replace(ENTRY, info=replace(INFO, size=len(body))).text().encode(), body)
    with pytest.raises(Error, match="archive of a store path is malformed"):
        forger.install()
    assert list((forger.root / "target/nix/store").iterdir()) == []


def test_an_archive_cannot_expand_past_its_stated_size(tmp_path):
    packed = compression.squeeze(b"".join(nar.serialise(bytes(2**24))))
    with pytest.raises(Error, match="malformed"):
        compression.unpack(replace(ENTRY, compression="zstd"), [packed], tmp_path / "out")
    assert (tmp_path / "out").stat().st_size <= INFO.size


def test_a_link_to_itself(tmp_path):
    store = DirectStore(tmp_path)
    store.on_disk(INFO.path).mkdir(parents=True)
    store.on_disk(f"{INFO.path}/bin").symlink_to("bin")
    with pytest.raises(Error, match="loop of links"):
        store.follow(f"{INFO.path}/bin")


def test_mutations_are_installed_or_refused(forger):
    generator, refused = random.Random(0), 0

    def mutated(text):
        start = generator.randrange(len(text))
        piece = generator.choice([b"", b"\0", b"/", b"9", b"null", generator.randbytes(1)])
        return text[:start] + piece + text[start + 1 :]

    for number in range(300):
        parts = ({"narinfo": mutated(ENTRY.text().encode())}, {"body": mutated(NAR)})
        forger.write(**generator.choice([*parts, {"edit": mutated}]))
        try:
            forger.inspect()
            forger.install(str(number))
        except Error:
            refused += 1
    assert 0 < refused < 300
