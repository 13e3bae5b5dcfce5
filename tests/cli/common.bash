# shellcheck shell=bash
# The commands of the built triton-env, in a Flox-like environment with one local model.
bats_require_minimum_version 1.5.0

setup() {
  # Preflight stops whichever Triton has these, so they must never be the defaults.
  read -r TRITON_HTTP_PORT TRITON_GRPC_PORT TRITON_METRICS_PORT < <(
    PYTHONPATH=$BATS_TEST_DIRNAME/../../python \
      python -c 'from triton_dev.ports import reserve_ports; print(*reserve_ports(3))'
  )
  export TRITON_HTTP_PORT TRITON_GRPC_PORT TRITON_METRICS_PORT
  unset "${!TRITON_MODEL@}" TRITON_BACKEND_DIR FLOX_ENV_PROJECT XDG_CACHE_HOME XDG_DATA_HOME
  export FLOX_ENV=${PACKAGES_UNDER_TEST:?run scripts/test} FLOX_ENV_CACHE=$BATS_TEST_TMPDIR/cache
  export PATH=$FLOX_ENV/bin:$PATH HOME=$BATS_TEST_TMPDIR
  export TRITON_MODEL_REPOSITORY=$BATS_TEST_TMPDIR/models TRITON_MODEL=local_model
  export TRITON_PREFLIGHT_LOCKDIR=$BATS_TEST_TMPDIR/locks TRITON_SKIP_GPU_CHECK=1
  export TRITON_SERVE_LOG_CONFIG=false
  started=()
  mkdir -p "$TRITON_MODEL_REPOSITORY"/local_model/{1,2}
  local example=$BATS_TEST_DIRNAME/../../models/onnx_identity
  cp "$example/1/model.onnx" "$TRITON_MODEL_REPOSITORY/local_model/2"
  grep -v ^name "$example/config.pbtxt" >"$TRITON_MODEL_REPOSITORY/local_model/config.pbtxt"
}

teardown() {
  ((${#started[@]} == 0)) || kill -KILL "${started[@]}" 2>/dev/null || true
}

# Runs a command until the test ends, and sets $pid.
background() {
  "$@" >>"$BATS_TEST_TMPDIR/background.log" 2>&1 3>&- &
  pid=$!
  started+=("$pid")
  disown
}

eventually() {
  for _ in {1..600}; do
    "$@" && return
    sleep 0.1
  done
  return 1
}

listens() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
is_alive() { grep -qs '^State:.[^Z]' "/proc/$1/status"; }

# Prints a variable as bash reads it from the env file that the resolver writes.
resolved() {
  local file
  file=$(triton-resolve-model) || return
  # shellcheck source=/dev/null
  (source "$file" && printf %s "${!1}")
}
