#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # Each test is a subshell, and run sets $stderr.
load common

caches() {
  realpath "$(dirname "$(realpath "$FLOX_ENV/bin/tritonserver")")/../caches"
}

@test "serve: --dry-run prints the default command line" {
  unset TRITON_HTTP_PORT TRITON_GRPC_PORT TRITON_METRICS_PORT
  triton-resolve-model
  run -0 --separate-stderr triton-serve --dry-run
  expected=(
    "$FLOX_ENV/bin/tritonserver" "--model-repository=$TRITON_MODEL_REPOSITORY"
    --http-port=8000 --grpc-port=8001 --metrics-port=8002
    --model-control-mode=none --strict-readiness=true --log-verbose=0
    "--backend-directory=$FLOX_ENV_CACHE/backends"
    --http-address=127.0.0.1 --grpc-address=127.0.0.1 --metrics-address=127.0.0.1
    "--cache-directory=$(caches)" --disable-auto-complete-config
    "--backend-config=python,thread-pool-size=4"
  )
  [ "$output" = "${expected[*]} --backend-config=python,shm-region-prefix-name=triton_runtime_" ]
  TRITON_SERVE_SUPERVISE=false run -0 --separate-stderr triton-serve --dry-run
  [ "$output" = "${expected[*]}" ]
}

@test "serve: settings become flags, and what follows -- comes last, as it was given" {
  triton-resolve-model
  export TRITON_HOST=::1 TRITON_HTTP_PORT=1 TRITON_GRPC_PORT=2 TRITON_METRICS_PORT=3
  export TRITON_MODEL_CONTROL_MODE=explicit TRITON_STRICT_READINESS=no TRITON_LOG_VERBOSE=2
  export TRITON_ALLOW_GRPC=0 TRITON_ALLOW_METRICS=false TRITON_BACKEND_DIR=$FLOX_ENV/backends
  export TRITON_BACKEND_CONFIG=python:a=1,tensorrt:b=2 TRITON_SERVE_SUPERVISE=false
  run -0 triton-runtime serve --dry-run -- --id 'a $b' --help
  expected=(
    --http-port=1 --grpc-port=2 --metrics-port=3
    --model-control-mode=explicit --strict-readiness=false --log-verbose=2
    "--backend-directory=$FLOX_ENV/backends" --allow-grpc=false --allow-metrics=false
    "--backend-config=python,a=1" "--backend-config=tensorrt,b=2"
    --http-address=ipv6:::1 "'--grpc-address=[::1]'" --metrics-address=ipv6:::1
    "--cache-directory=$(caches)" --id "'a \$b'" --help
  )
  [[ $output == *" ${expected[*]}" ]]
}

@test "serve: --print-cmd prints to stderr and then runs the real server" {
  triton-resolve-model
  TRITON_VERBOSITY=0 run -1 --separate-stderr triton-serve --print-cmd -- --no-such-flag
  [ "$output" = "" ]
  [[ ${stderr_lines[0]} == */tritonserver*--no-such-flag ]]
  [[ $stderr == *"unrecognized option '--no-such-flag'"* ]]
}

@test "serve: the env file outranks the environment, and runs nothing" {
  cd "$HOME"
  printf 'TRITON_HTTP_PORT=9999\r\nOTHER=$(touch ran)\r\n' >>"$(triton-resolve-model)"
  TRITON_HTTP_PORT=1111 run -0 triton-serve --dry-run
  [[ $output == *--http-port=9999* ]]
  [ ! -e ran ]
}

@test "serve: it needs a resolved model that is still there" {
  run -1 triton-serve --dry-run
  [[ $output == *"does not exist. Run triton-resolve-model first"* ]]
  file=$(triton-resolve-model)
  rm -r "$TRITON_MODEL_REPOSITORY/local_model"
  run -1 triton-serve --dry-run
  [[ $output == *"is gone"* ]]
  : >"$file"
  run -1 triton-serve --dry-run
  [[ $output == *"sets no _TRITON_RESOLVED_PATH"* ]]
}

@test "serve: a path is refused only if the stub would hang on it" {
  mv "$TRITON_MODEL_REPOSITORY" "$HOME/my models"
  export TRITON_MODEL_REPOSITORY="$HOME/my models"
  triton-resolve-model
  triton-serve --dry-run
  touch "$TRITON_MODEL_REPOSITORY/local_model/triton_python_backend_stub"
  run -1 triton-serve --dry-run
  [[ $output == *"my models/local_model: its path has a space or shell character"* ]]
  run -0 triton-runtime check "$TRITON_MODEL_REPOSITORY"
  [[ $output == *"warning: its path has a space"* ]]
  ln -s "$HOME/my models" "$HOME/plain"
  export TRITON_MODEL_REPOSITORY=$HOME/plain
  triton-resolve-model
  triton-serve --dry-run
}

@test "serve: bad settings and bad usage exit 1" {
  triton-resolve-model
  TRITON_HTTP_PORT=http run -1 triton-serve --dry-run
  [ "$output" = "error: TRITON_HTTP_PORT is 'http'. Use a number from 1 to 65535." ]
  TRITON_BACKEND_DIR=/nowhere run -1 triton-serve --dry-run
  [[ $output == *"TRITON_BACKEND_DIR is /nowhere"* ]]
  run -1 triton-serve --load-model=a
  run -0 triton-serve -h
}

@test "serve: a broken model stops the start only if Triton would have to load it" {
  triton-resolve-model
  mkdir -p "$TRITON_MODEL_REPOSITORY/broken/1"
  run -1 triton-serve --dry-run
  [[ $output == *"broken/config.pbtxt: it names no backend"*"TRITON_SERVE_CHECK=false"* ]]
  TRITON_SERVE_CHECK=false run -0 triton-serve --dry-run
  run -0 triton-serve --dry-run -- --exit-on-error=false
  export TRITON_MODEL_CONTROL_MODE=explicit
  run -0 triton-serve --dry-run -- --load-model=local_model
  [[ $output == "warning: "*broken* ]]
  run -1 triton-serve --dry-run -- --load-model broken
  run -1 triton-serve --dry-run -- --load-model=local
  [[ $output == *"no model 'local'"* ]]
  run -1 triton-serve --dry-run -- '--load-model=*'
}

@test "serve: clutter gets a view, except in poll mode, which names the fix" {
  mkdir "$TRITON_MODEL_REPOSITORY/lost+found"
  TRITON_MODEL='' triton-resolve-model
  triton-resolve-model
  run -0 --separate-stderr triton-serve --dry-run
  [[ $output == *"--model-repository=$FLOX_ENV_CACHE/views/"* ]]
  TRITON_MODEL_CONTROL_MODE=explicit run -0 triton-serve --dry-run
  [[ $output == *"--model-repository=$TRITON_MODEL_REPOSITORY "* ]]
  TRITON_MODEL_CONTROL_MODE=poll run -1 triton-serve --dry-run
  [[ $output == *"lost+found"*"Move it out"*"triton-runtime check --fix"* ]]
}

@test "serve: every bad setting is reported in one run, from the environment and the env file" {
  echo TRITON_LOG_VERBOSE=loud >>"$(triton-resolve-model)"
  TRITON_TERM_GRACE=-1 TRITON_ALLOW_HTTP=maybe run -1 triton-serve
  [ "${#lines[@]}" = 3 ]
  [[ $output == *"ALLOW_HTTP is 'maybe'. Use true,"*"LOG_VERBOSE is 'loud'"*"GRACE is '-1'"* ]]
  TRITON_VERBOSITY=3 TRITON_SERVE_READY_TIMEOUT=0 run -1 triton-serve
  [[ $output == *"TRITON_VERBOSITY is '3'"*"TRITON_SERVE_READY_TIMEOUT is '0'"* ]]
  run -1 triton-serve --dry-run -- --http-port=1 --grpc-port 1
}

@test "serve: a misspelt variable warns, in the env file too, and the summary can be turned off" {
  echo TRITON_GRPC_PROT=1 >>"$(triton-resolve-model)"
  TRITON_HOTS=a TRITON_SERVE_LOG_CONFIG='' run -0 --separate-stderr triton-serve --dry-run
  [[ $stderr == *"mean TRITON_HOST?"*"mean TRITON_GRPC_PORT?"*"control mode: none"* ]]
  run -0 triton-serve --dry-run
  [[ $output != *"control mode"* ]]
}

@test "serve: a trusted env file is run, however it was saved" {
  file=$(triton-resolve-model)
  printf '\xef\xbb\xbf%s\r\necho noise\r\nTRITON_HTTP_PORT=$((40 + 2))\r\n' "$(<"$file")" >"$file"
  run -1 triton-serve --dry-run
  [[ $output == *"not an assignment"* ]]
  export TRITON_ENV_FILE_TRUSTED=Yes
  run -0 --separate-stderr triton-serve --dry-run
  [[ $output == */tritonserver*--http-port=42\ * && $output != *noise* ]]
  echo 'exit 0' >>"$file"
  run -1 triton-serve --dry-run
  [[ $output == *"failed or exited when run as a script"* ]]
}

@test "serve: an env file with no hash in its name is the fallback" {
  mv "$(triton-resolve-model)" "$FLOX_ENV_CACHE/triton-model.local_model.env"
  echo TRITON_LOG_VERBOSE=7 >>"$FLOX_ENV_CACHE/triton-model.local_model.env"
  run -0 triton-serve --dry-run
  [[ $output == *--log-verbose=7* ]]
  triton-resolve-model
  run -0 triton-serve --dry-run
  [[ $output == *--log-verbose=0* ]]
}

@test "serve: it passes on preflight's exit code, for the ports that its flags really name" {
  triton-resolve-model
  background python -m http.server --bind 127.0.0.1 "$TRITON_HTTP_PORT"
  eventually listens "$TRITON_HTTP_PORT"
  run -2 triton-serve
  run -2 env TRITON_HTTP_PORT=1 triton-serve -- --http-port "$TRITON_HTTP_PORT"
  TRITON_CHECK_ONLY=1 run -0 triton-serve -- --allow-http=false
  TRITON_SERVE_RUN_PREFLIGHT=false run -1 triton-serve
  [[ $output == *"failed to start HTTP"* ]]
  TRITON_PREFLIGHT_JSON=1 run -1 triton-serve
}

@test "serve: another preflight program gets the command after --" {
  export TRITON_BACKEND_DIR=$FLOX_ENV/backends # A dry run makes no snapshot of the assembled ones.
  triton-resolve-model
  TRITON_SERVE_PREFLIGHT_BIN='echo' run -0 --separate-stderr triton-serve
  [[ $output == "-- "*"triton-runtime supervise --state="*" -- $(triton-serve --dry-run)" ]]
  export TRITON_SERVE_SUPERVISE=false
  TRITON_SERVE_PREFLIGHT_BIN='echo' run -0 --separate-stderr triton-serve
  [ "$output" = "-- $(triton-serve --dry-run)" ]
  TRITON_SERVE_PREFLIGHT_BIN=/nowhere run -1 triton-serve
}

@test "serve: NVIDIA's OpenAI frontend gets its own arguments" {
  mkdir "$TRITON_MODEL_REPOSITORY/local_model/tokenizer"
  triton-resolve-model
  export TRITON_OPENAI_FRONTEND=true TRITON_OPENAI_MAIN=$HOME/main.py TRITON_LOG_VERBOSE=1
  run -1 triton-serve --dry-run
  [[ $output == *"TRITON_OPENAI_MAIN is $HOME/main.py"* ]]
  echo 'import sys; print(*sys.argv[1:])' >"$TRITON_OPENAI_MAIN"
  export TRITON_OPENAI_PORT=$TRITON_METRICS_PORT TRITON_ALLOW_METRICS=no
  run -0 --separate-stderr triton-serve -- --more
  expected=(
    "--model-repository=$TRITON_MODEL_REPOSITORY" "--openai-port=$TRITON_OPENAI_PORT"
    --host=127.0.0.1 "--tokenizer=$TRITON_MODEL_REPOSITORY/local_model/tokenizer"
    --tritonserver-log-verbose-level=1 --enable-kserve-frontends
    "--kserve-http-port=$TRITON_HTTP_PORT" "--kserve-grpc-port=$TRITON_GRPC_PORT" --more
  )
  [ "$output" = "${expected[*]}" ]
  echo '{"model": "org/llm"}' >"$TRITON_MODEL_REPOSITORY/local_model/2/model.json"
  TRITON_ALLOW_HTTP=0 TRITON_ALLOW_GRPC=0 TRITON_LOG_VERBOSE=0 run -0 triton-serve --dry-run
  [[ $output == *" --host=127.0.0.1 --tokenizer=org/llm" ]]
}

@test "serve: Triton keeps its pool of threads if a model's own code may need it" {
  triton-resolve-model
  small=thread-pool-size=4
  [[ $(triton-serve --dry-run) == *$small* ]]
  [[ $(TRITON_MODEL_CONTROL_MODE=explicit triton-serve --dry-run) != *$small* ]]
  [[ $(TRITON_BACKEND_CONFIG=python:thread-pool-size=9 triton-serve --dry-run) != *$small* ]]
  cp -r "$BATS_TEST_DIRNAME/../../models/identity_fp32" "$TRITON_MODEL_REPOSITORY"
  [[ $(triton-serve --dry-run) != *$small* ]]
}

@test "serve: auto-complete stays on unless no model can ever need it" {
  triton-resolve-model
  off=--disable-auto-complete-config
  [[ $(triton-serve --dry-run) == *$off* ]]
  [[ $(TRITON_MODEL_CONTROL_MODE=poll triton-serve --dry-run) != *$off* ]]
  [[ $(TRITON_SERVE_CHECK=false triton-serve --dry-run) != *$off* ]]
  [[ $(triton-serve --dry-run -- --model-repository=/more) != *$off* ]]
  [[ $(triton-serve --dry-run -- --strict-model-config=false) != *$off* ]]
  cp -r "$BATS_TEST_DIRNAME/../../models/identity_fp32" "$TRITON_MODEL_REPOSITORY"
  [[ $(triton-serve --dry-run) == *$off* ]]
  echo '    auto_complete_config = staticmethod(lambda config: config)' \
    >>"$TRITON_MODEL_REPOSITORY/identity_fp32/1/model.py"
  run -0 triton-serve --dry-run
  [[ $output != *$off* ]]
}
