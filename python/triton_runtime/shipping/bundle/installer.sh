# shellcheck shell=sh disable=SC2154,SC2016
# Usage: sh THIS-FILE [--prefix DIR]. Compare its SHA-256 with the maker's before you run it.
# This script is followed by a tar file with a small Python, and then by the bundle.
set -eu

fail() {
  echo "error: $*" >&2
  exit 1
}

[ "$(uname -sm)" = "Linux x86_64" ] || fail "this needs x86-64 Linux, and the host is $(uname -sm)."
[ -f "$0" ] || fail "the installer reads itself, so it cannot come from a pipe. Run: sh FILE"
carried() { tail -c "+$((script_bytes + 1))" -- "$0" 2>/dev/null | head -c "$python_bytes"; }
[ "$(carried | sha256sum)" = "$python_sha256  -" ] ||
  fail "$0 is cut short or damaged. Copy it again."

# It runs in the first place that has room and allows programs.
work=
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
for place in "${TMPDIR:-/tmp}" /var/tmp "${HOME:-.}" .; do
  for old in "$place"/.triton-installer.*.*; do
    owner=${old%.*}
    [ ! -d "$old" ] || [ -d "/proc/${owner##*.}" ] || rm -rf "$old" 2>/dev/null || true
  done
  work=$(mktemp -d "$place/.triton-installer.$$.XXXXXX" 2>/dev/null) || continue
  if { carried | tar -xmof - -C "$work" && chmod 755 "$work/lib/ld.so"; } 2>/dev/null &&
    [ -x "$work/lib/ld.so" ] && head -c "$unpacked_bytes" /dev/zero >"$work/room" 2>/dev/null; then
    rm "$work/room"
    exec "$work/lib/ld.so" --library-path '$ORIGIN/../lib' "$work/bin/python3" -ISB -X utf8 -c '
import importlib, pathlib, sys
from backports import zstd
for packed in list(pathlib.Path(sys.prefix).rglob("*.zst")):
    packed.with_suffix("").write_bytes(zstd.decompress(packed.read_bytes()))
    packed.unlink()
sys.path_importer_cache.clear()
importlib.import_module(sys.argv.pop(1)).main()
' "$module" "$0" "$key" "$@"
  fi
  rm -rf "$work"
done
fail "found no directory with 50 MB free that allows programs. Set TMPDIR to one."
