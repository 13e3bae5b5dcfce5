#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # Each test is a subshell, and run sets $stderr.
load common

@test "check: 0 for a sound repository, 1 for a faulty or empty one, 2 for bad usage" {
  cd "$HOME"
  run -0 triton-runtime check models
  [ "$output" = "Checked 1 model: no errors and no warnings." ]
  mkdir empty
  run -1 triton-runtime check empty
  run -1 triton-runtime check models --model local_modle
  [[ $output == *"Did you mean local_model?"* ]]
  run -2 triton-runtime check
  run -2 triton-runtime check absent
  run -2 triton-runtime check models --triton-version 26.02
  run -2 triton-runtime check models --graph a.png
}

@test "check: --model leaves other models and the root out" {
  mkdir "$TRITON_MODEL_REPOSITORY"/{.cache,scripts}
  run -1 triton-runtime check "$TRITON_MODEL_REPOSITORY"
  run -0 triton-runtime check "$TRITON_MODEL_REPOSITORY" --model local_model
}

@test "check: --json has every field, and the version is the installed server's" {
  cd "$HOME"
  printf 'backend: "onnxruntime"\nmodel_metrics {}\n' >models/local_model/config.pbtxt
  run -1 --separate-stderr triton-runtime check models --json
  python3 - "$output" <<'PYTHON'
import json, sys
report = json.loads(sys.argv[1])
assert (report["ok"], report["triton_version"], report["models"]) == (False, "2.51", ["local_model"])
assert report["findings"][-1] == {
    "severity": "error",
    "model": "local_model",
    "file": "models/local_model/config.pbtxt",
    "line": 2,
    "cause": "model_metrics needs Triton 2.52, and this is 2.51.",
    "fix": "Remove it, or use a newer server.",
    "repairable": False,
}
PYTHON
  run -0 triton-runtime check models --triton-version 2.66.0
}

@test "check: a server's TRITON_VERSION file sets the default version" {
  mkdir -p "$HOME/newer/bin"
  touch "$HOME/newer/bin/tritonserver"
  echo 2.66.0 >"$HOME/newer/TRITON_VERSION"
  FLOX_ENV=$HOME/newer run -0 triton-runtime check "$TRITON_MODEL_REPOSITORY" --json
  [[ $output == *'"triton_version": "2.66"'* ]]
}

@test "check: --fix repairs, keeps the original elsewhere, and exits by what is left" {
  config=$TRITON_MODEL_REPOSITORY/local_model/config.pbtxt
  cp "$config" "$HOME/clean"
  iconv -t UTF-16 "$HOME/clean" | tee "$HOME/saved" >"$config"
  run -1 triton-runtime check "$TRITON_MODEL_REPOSITORY"
  [[ $output == *"--fix repairs 1."* ]]
  run -0 triton-runtime check "$TRITON_MODEL_REPOSITORY" --fix
  cmp "$config" "$HOME/clean"
  cmp "$HOME"/.local/share/triton-runtime/originals/*/local_model/config.pbtxt "$HOME/saved"
}

@test "check: without Graphviz a .dot file works, and an SVG says what to install" {
  cd "$HOME"
  PATH=$FLOX_ENV/bin triton-runtime check "$FLOX_ENV/share/models" --graph a.dot
  grep -F 'input_ids\nINT64 [-1, -1]' a.dot
  run -2 env PATH="$FLOX_ENV/bin" triton-runtime check "$FLOX_ENV/share/models" --graph a.svg
  [[ $output == *"apt install graphviz"* ]]
  [ ! -e a.svg ]
}
