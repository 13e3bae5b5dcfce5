#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # Each test is a subshell, and run sets $stderr.
load common

@test "resolve: a local model gets a private env file with the specified name" {
  run -0 --separate-stderr triton-resolve-model
  hash=$(printf %s "$TRITON_MODEL_REPOSITORY/local_model" | sha256sum | cut -c1-12)
  [ "$output" = "$FLOX_ENV_CACHE/triton-model.local_model.$hash.env" ]
  [ "$(stat -c %a "$output")" = 600 ]
  [ "$(resolved _TRITON_RESOLVED_PATH)" = "$TRITON_MODEL_REPOSITORY/local_model" ]
  [ "$(resolved _TRITON_RESOLVED_VIA)" = local ]
  [ "$(resolved _TRITON_BACKENDS_DETECTED)" = onnx ]
  [ "$(resolved _TRITON_VERSIONS)" = 1,2 ]
}

@test "resolve: the id, the state directory and the env file's path name the file" {
  TRITON_MODEL_ORG=org run -0 --separate-stderr triton-resolve-model
  [[ $output == */triton-model.org-local_model.*.env ]]
  TRITON_MODEL_ID=a/b TRITON_MODEL_STATE_DIR=$HOME/state run -0 --separate-stderr triton-resolve-model
  [[ $output == "$HOME"/state/triton-model.a-b.*.env ]]
  TRITON_MODEL_ENV_FILE=$HOME/new/mine.env run -0 triton-resolve-model
  [ -f "$HOME/new/mine.env" ]
}

@test "resolve: a packaged model is the assembled one" {
  export TRITON_MODEL=minilm
  # Flox's own cache is left to its hook.
  mkdir -p "$HOME/.flox/cache/models"
  FLOX_ENV_CACHE=$HOME/.flox/cache run -1 triton-resolve-model
  [[ $output == *"flox: its package is not assembled. Run triton-setup-models."* ]]
  [ "$(resolved _TRITON_RESOLVED_VIA)" = flox ]
  [ "$(resolved TRITON_MODEL_REPOSITORY)" = "$FLOX_ENV_CACHE/models" ]
  TRITON_MODEL_SOURCES=local run -1 triton-resolve-model
}

@test "resolve: outside Flox it assembles the install prefix in the user's cache" {
  unset FLOX_ENV FLOX_ENV_CACHE TRITON_MODEL_REPOSITORY
  export TRITON_MODEL=minilm
  [ "$(resolved _TRITON_RESOLVED_PATH)" = "$HOME/.cache/triton-runtime/models/minilm" ]
  ls "$HOME"/.cache/triton-resolve/triton-model.minilm.*.env
}

@test "resolve: with no TRITON_MODEL it is every model, or the default one if present" {
  unset TRITON_MODEL
  [ "$(resolved _TRITON_RESOLVED_PATH)" = "$TRITON_MODEL_REPOSITORY" ]
  cp -r "$TRITON_MODEL_REPOSITORY"/{local_model,phi3_5_mini_instruct_awq}
  [ "$(resolved TRITON_MODEL)" = phi3_5_mini_instruct_awq ]
}

@test "resolve: each source says why it failed, and no env file appears" {
  triton-setup-models
  TRITON_MODEL=local_modle run -1 --separate-stderr triton-resolve-model
  [ "$output" = "" ]
  [[ ${stderr_lines[1]} == "error: flox: no package in"* ]]
  [[ ${stderr_lines[2]} == "error: local: "*"Did you mean local_model?" ]]
  [ "${stderr_lines[3]}" = "error: r2: R2_BUCKET and R2_MODELS_PREFIX are not both set." ]
  [[ ${stderr_lines[4]} == "error: hf-hub: neither TRITON_MODEL_ID nor "* ]]
  run ! compgen -G "$FLOX_ENV_CACHE/*.env"
}

@test "resolve: TRITON_MODEL_BACKEND restricts the backend" {
  TRITON_MODEL_BACKEND=onnx run -0 triton-resolve-model
  TRITON_MODEL_BACKEND=pytorch run -1 triton-resolve-model
  [[ $output == *"is for the onnx backend, but TRITON_MODEL_BACKEND is pytorch"* ]]
  TRITON_MODEL_BACKEND=onx run -1 triton-resolve-model
  [[ $output == *"TRITON_MODEL_BACKEND is 'onx'. Use one of tensorflow, tensorrt, onnx,"* ]]
}

@test "resolve: shell text in a name stays text" {
  cd "$HOME"
  export TRITON_MODEL='a'\''$(touch ran)"`touch ran`'
  mv "$TRITON_MODEL_REPOSITORY/local_model" "$TRITON_MODEL_REPOSITORY/$TRITON_MODEL"
  [ "$(resolved TRITON_MODEL)" = "$TRITON_MODEL" ]
  TRITON_SERVE_CHECK=false triton-serve --dry-run
  [ ! -e ran ]
}

@test "verbosity: 0 is silent, and only 2 shows a traceback" {
  TRITON_VERBOSITY=0 run -0 --separate-stderr triton-resolve-model
  [ "$stderr" = "" ]
  TRITON_MODEL=absent run -1 triton-resolve-model
  [[ $output != *Traceback* ]]
  TRITON_MODEL=absent TRITON_VERBOSITY=2 run -1 triton-resolve-model
  [[ $output == *Traceback* ]]
}

@test "resolve: model files are opened unless TRITON_DEEP_VALIDATE is 0" {
  echo junk >"$TRITON_MODEL_REPOSITORY/local_model/2/model.onnx"
  run -1 triton-resolve-model
  [[ $output == *"2/model.onnx: it is "* ]]
  TRITON_DEEP_VALIDATE=0 run -0 triton-resolve-model
}
