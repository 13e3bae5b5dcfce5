#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # Each test is a subshell, and run sets $stderr.
# The exit codes and JSON that operators' scripts match on.
load common

# A stock server with no models, on the HTTP and gRPC ports. Arguments run it, as setpriv does.
start_triton() {
  background "$@" tritonserver --model-repository=/ --model-control-mode=explicit \
    --http-address=127.0.0.1 "--http-port=$TRITON_HTTP_PORT" --allow-metrics=false \
    --grpc-address=127.0.0.1 "--grpc-port=$TRITON_GRPC_PORT"
  eventually listens "$TRITON_HTTP_PORT"
  triton=$pid
}

start_other() {
  background python -m http.server --bind 127.0.0.1 "$1"
  eventually listens "$1"
  other=$pid
}

as_nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)

ports() { echo "[$TRITON_HTTP_PORT,$TRITON_GRPC_PORT,$TRITON_METRICS_PORT]"; }
no_gpus='"gpu_check_source":"skipped","gpus":[]'

@test "preflight: 0 with free ports" {
  run -0 --separate-stderr triton-preflight
  [ "$output" = "" ]
  TRITON_PREFLIGHT_JSON=1 run -0 --separate-stderr triton-runtime preflight
  [ "$output" = '{"status":"ok","action":"noop","ports":'"$(ports),$no_gpus}" ]
}

@test "preflight: 0 after stopping Triton, which a dry run and a check only report" {
  start_triton
  export TRITON_PREFLIGHT_JSON=1
  for variable in TRITON_DRY_RUN TRITON_CHECK_ONLY; do
    run -0 --separate-stderr env "$variable=1" triton-preflight
    [ "$output" = '{"status":"ok","action":"would_stop","dry_run":true,"pids":['"$triton]}" ]
    is_alive "$triton"
  done
  run -0 --separate-stderr triton-preflight
  stopped='{"status":"ok","action":"stopped","dry_run":false,"pids":['"$triton]"
  [ "$output" = "$stopped"',"ports":'"$(ports),$no_gpus}" ]
  run ! is_alive "$triton"
}

@test "preflight: 1 for bad settings and usage, before anything is stopped" {
  start_triton
  TRITON_GPU_WARN_PCT=101 TRITON_OWNER_REGEX='(' TRITON_LOCK_SCOPE=ever run -1 triton-preflight
  [ "${#lines[@]}" = 3 ]
  TRITON_METRICS_PORT=$TRITON_HTTP_PORT run -1 triton-preflight
  [[ $output == *"are both $TRITON_HTTP_PORT"* ]]
  TRITON_HOST=192.0.2.1 run -1 triton-preflight
  [[ $output == *"Set TRITON_HOST to an address of this machine"* ]]
  run -1 triton-preflight --no-such-flag
  run -1 triton-preflight no-such-command
  export TRITON_PREFLIGHT_JSON=1
  run -1 triton-preflight true
  TRITON_TERM_GRACE=soon run -1 --separate-stderr triton-preflight
  [[ $output == '{"status":"error","exit_code":1,"error":"TRITON_TERM_GRACE is '* ]]
  is_alive "$triton"
}

@test "preflight: 2 for another program, unless its protocol is off" {
  start_other "$TRITON_METRICS_PORT"
  TRITON_PREFLIGHT_JSON=1 run -2 --separate-stderr triton-preflight
  [[ $output == '{"status":"error","exit_code":2,'* && $stderr == *"(pid $other), which is not"* ]]
  TRITON_DRY_RUN=1 run -2 triton-preflight
  export TRITON_ALLOW_METRICS=False TRITON_OPENAI_PORT=$TRITON_METRICS_PORT
  run -0 triton-preflight
  TRITON_OPENAI_FRONTEND=true run -2 triton-preflight
  is_alive "$other"
}

@test "preflight: 2 for a director's instance, whatever the pattern" {
  start_triton env _TRITON_DIRECTOR_INSTANCE=gpu0
  TRITON_OWNER_REGEX=. run -2 triton-preflight
  [[ $output == *"the director's instance 'gpu0'"* ]]
  is_alive "$triton"
}

@test "preflight: 3 for another user's Triton, unless that is allowed" {
  ((EUID == 0)) || skip "a second user needs root"
  start_triton "${as_nobody[@]}"
  run -3 triton-preflight
  is_alive "$triton"
  TRITON_ALLOW_KILL_OTHER_UID=1 run -0 triton-preflight
  run ! is_alive "$triton"
}

@test "preflight: 4 when the owner cannot be seen" {
  ((EUID == 0)) || skip "a second user needs root"
  start_triton
  unset FLOX_ENV_CACHE TRITON_PREFLIGHT_LOCKDIR XDG_RUNTIME_DIR
  TMPDIR=$(mktemp -d -p /tmp)
  chmod 1777 "$TMPDIR"
  export TMPDIR
  TRITON_DRY_RUN=1 run -0 triton-preflight
  TRITON_ALLOW_KILL_OTHER_UID=1 run -4 "${as_nobody[@]}" triton-preflight
  [[ $output == *"a hidden process of user 0"* ]]
  is_alive "$triton"
  rm -r "$TMPDIR"
}

@test "preflight: 5 when a port outlives its server" {
  # The parent's copy of the socket waits in a message, where nothing shows or closes it.
  background python -c '
import os, socket, sys, time
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
if os.fork():
    pair = socket.socketpair()
    socket.send_fds(pair[0], [b"."], [listener.detach()]), os.close(3)
    open(sys.argv[2], "w").close()
time.sleep(60)' "$TRITON_HTTP_PORT" "$HOME/handed-over"
  eventually test -e "$HOME/handed-over"
  TRITON_OWNER_REGEX=handed-over TRITON_PORT_FREE_TIMEOUT=0.2 run -5 triton-preflight
  run -4 triton-preflight
}

@test "preflight: 6 when Triton has only some of the taken ports" {
  start_triton
  start_other "$TRITON_METRICS_PORT"
  run -6 triton-preflight
  TRITON_DRY_RUN=1 run -6 triton-preflight
  is_alive "$triton"
  is_alive "$other"
}

@test "preflight: it becomes the command, whose flags and exit code are its own" {
  run -7 --separate-stderr triton-preflight sh -c 'echo "$@"; exit 7' sh -h -- 'a  b'
  [ "$output" = "-h -- a  b" ]
  run -0 --separate-stderr bash -c 'echo $$; exec triton-preflight -- sh -c "echo \$\$"'
  [ "${lines[0]}" = "${lines[1]}" ]
  TRITON_PRINT_CMD=1 run -0 --separate-stderr triton-preflight -- echo --api-key=hush
  [[ $output == --api-key=hush && $stderr == *"echo '--api-key=***'" ]]
  TRITON_CHECK_ONLY=1 run -0 triton-preflight false
}

@test "preflight: the command keeps the lock, unless the scope is preflight" {
  export TRITON_PREFLIGHT_LOCKFILE=$HOME/lock
  run -1 triton-preflight flock -n "$HOME/lock" true
  run -0 triton-preflight -- triton-preflight true
  TRITON_LOCK_SCOPE=preflight run -0 triton-preflight flock -n "$HOME/lock" true
  [ "$(stat -c %a "$HOME/lock")" = 600 ]
  background triton-preflight sleep 60
  eventually grep -qx sleep "/proc/$pid/comm"
  run -1 triton-preflight
  [[ $output == *"sleep (pid $pid) has held the lock $HOME/lock for 10 s"* ]]
}

@test "preflight: the lock is a regular file, keyed by the ports, in the first directory given" {
  triton-preflight
  TRITON_ALLOW_GRPC=0 triton-preflight
  locks=("$TRITON_PREFLIGHT_LOCKDIR"/triton-preflight.*.lock)
  [ "${#locks[@]}" = 2 ]
  TRITON_PREFLIGHT_LOCKDIR='' XDG_RUNTIME_DIR=$HOME triton-preflight
  ls "$HOME"/triton-preflight.*.lock
  ln -s "$HOME/target" "$HOME/link"
  TRITON_PREFLIGHT_LOCKFILE=$HOME/link run -1 triton-preflight
  [[ $output == *"not a regular file"* && ! -e $HOME/target ]]
  TRITON_PREFLIGHT_LOCKFILE=$HOME run -1 triton-preflight
}
