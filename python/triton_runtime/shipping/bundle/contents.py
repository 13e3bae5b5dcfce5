"""What a bundle holds, as JSON and as text."""

from collections.abc import Sequence

from triton_runtime.base.files import size_text
from triton_runtime.base.text import Json, table
from triton_runtime.shipping.bundle.reading import Bundle
from triton_runtime.shipping.nix.paths import name_part

SHORT_HASH = 12


def summary(bundle: Bundle) -> Json:
    names = ("release", "roots", "models", "base")
    listed = {name: getattr(bundle.manifest, name) for name in names}
    return listed | {"created": bundle.label.created, "signer": bundle.signer}


def in_full(bundle: Bundle, is_verified: bool) -> Json:
    manifest = bundle.manifest
    # A bundle with no label tells a model's size only by its store path.
    sizes = {
        name_part(path).removeprefix("triton-model-"): n for path, n in manifest.closure.items()
    }
    sizes = {name: sizes.get(name, 0) for name in manifest.models} | bundle.label.model_sizes
    return summary(bundle) | {
        "verified": is_verified,
        "installer": bundle.label.installer_sha256 is not None,
        "bytes": bundle.size,
        "model_bytes": sizes,
        "packages": [
            {"path": path, "bytes": bundle.packed_size(path), "installed_bytes": space}
            for path, space in sorted(manifest.closure.items(), key=lambda pair: -pair[1])
        ],
    }


def as_text(fields: Json) -> str:
    def size(number: int | None) -> str:
        return "in the base" if number is None else size_text(number)

    installed = sum(package["installed_bytes"] for package in fields["packages"])
    facts = [
        ("Release", fields["release"]),
        ("Created", fields["created"] or "unknown"),
        ("Signed by", fields["signer"] + ("" if fields["verified"] else ", unchecked")),
        ("Size", f"{size(fields['bytes'])}, and up to {size(installed)} installed"),
        ("Installs itself", "yes" if fields["installer"] else "no"),
        *([("An update to", fields["base"])] if fields["base"] else []),
    ]
    models = [
        (name, size(number), fields["models"].get(name, "packaged")[:SHORT_HASH])
        for name, number in fields["model_bytes"].items()
    ]
    packages = [
        (name_part(one["path"]), size(one["bytes"]), size(one["installed_bytes"]))
        for one in fields["packages"]
    ]
    tables: tuple[Sequence[Sequence[str]], ...] = (
        facts,
        [("MODEL", "SIZE", "CONTENT"), *models],
        [("PACKAGE", "PACKED", "INSTALLED"), *packages],
    )
    # Nothing may have vouched for these words, and a terminal obeys some characters.
    lines = "\n\n".join(map(table, tables)).split("\n")
    return "\n".join(line if line.isprintable() else ascii(line) for line in lines)
