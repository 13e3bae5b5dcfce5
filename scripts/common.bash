# shellcheck shell=bash
# Sourced by the scripts beside it, which are entry points to python/triton_dev.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if [[ $(uname -sm) != "Linux x86_64" ]]; then
  echo "error: triton-runtime needs x86-64 Linux, and this is $(uname -sm)." >&2
  exit 1
fi
command -v python3 >/dev/null || "$checkout/scripts/apt-install" python3-venv ca-certificates

# Replaces the shell with the `main` of a module of triton_dev.
exec_dev() {
  # Root could write bytecode into the store, which would damage our source there.
  local flags=-I
  [[ $checkout != /nix/store/* ]] || flags=-IB
  exec python3 "$flags" -c '
import sys
if sys.version_info < (3, 10):
    sys.exit("error: " + sys.executable + " is too old. Put Python 3.10 or later first on PATH.")
sys.path.insert(0, sys.argv.pop(1))
from triton_dev import script
script.run(sys.argv.pop(1))
' "$checkout/python" "triton_dev.$1" "${@:2}"
}
