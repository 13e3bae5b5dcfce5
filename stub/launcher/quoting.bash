# shellcheck shell=bash
# Triton starts a stub with `bash -c`, and quotes nothing, so a file named "model (1).onnx" would
# hang it. As BASH_ENV, this runs first, and starts the same command with each part kept whole.

_triton_matches() {
  local LC_ALL=C # A path may have bytes that are no character of the user's locale.
  [[ ${BASH_EXECUTION_STRING-} =~ $1 ]]
}

_triton_start_stub() {
  local activation='source (.+)/bin/activate && exec env LD_LIBRARY_PATH=.+/lib:[$]LD_LIBRARY_PATH'
  local stub='(/[^ ]*triton_python_backend_stub)'
  local numbers='([^ ]+) ([0-9]+) ([0-9]+) ([0-9]+) ([^ ]+) ([0-9]+)'
  local command="^($activation| exec) $stub (.+) $numbers (.+) ([^ ]+)\$"
  _triton_matches "$command" || return 0
  local environment=${BASH_REMATCH[2]} program=${BASH_REMATCH[3]} backend=${BASH_REMATCH[9]}
  local arguments=("${BASH_REMATCH[@]:4}")
  unset BASH_ENV
  if [[ $environment ]]; then
    # The activation script of conda-pack needs these, and a bare host has no coreutils.
    hash dirname 2>/dev/null || dirname() { echo "${1%/*}"; }
    hash basename 2>/dev/null || basename() { echo "${1##*/}"; }
    hash ls 2>/dev/null || ls() { compgen -G "${*: -1}/*"; }
    # shellcheck source=/dev/null
    source "$environment/bin/activate"
    export LD_LIBRARY_PATH=$environment/lib:${LD_LIBRARY_PATH-}
    # A stub that a model brings was built for the Triton of its last home.
    [[ ! -d $backend/stub-env/portable ]] || program=$backend/triton_python_backend_stub
  fi
  exec "$program" "${arguments[@]}"
}

_triton_start_stub
unset -f _triton_matches _triton_start_stub
