# shellcheck shell=sh disable=SC2154
# The first install, on a host with only Nix. It is signed, with the variables above it, and runs
# in the directory where the bundle was unpacked.
set -eu
profile=${1:-/nix/var/nix/profiles/triton}

fail() {
  echo "error: $*" >&2
  exit 1
}

[ -z "$base" ] || fail "this bundle is an update to $base. Install that one first."
for file in $files; do
  name=${file#*:}
  [ "$(nix-hash --type sha256 --flat "$name")" = "${file%%:*}" ] ||
    fail "$name does not match its signed hash. Copy the bundle and unpack it again."
done
if ! nix-store --check-validity "$release" 2>/dev/null && command -v df >/dev/null; then
  free=$(df -Pk /nix/store | { read -r _ && read -r _ _ _ free _ && echo "$free"; })
  [ "$free" -ge "$kibibytes" ] ||
    fail "/nix/store needs $kibibytes KiB of space, and has $free. Free some."
fi

# Every file is now known to be the signer's, so the host's own keys have no say.
nix --extra-experimental-features nix-command --option min-free 0 \
  --option sync-before-registering true \
  copy --no-check-sigs --from file:///proc/self/cwd/cache "$release"
nix-env --profile "$profile" --set "$release"
echo "$profile"
