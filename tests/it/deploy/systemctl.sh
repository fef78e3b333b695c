#!/usr/bin/env bash
# Stands in for systemctl where systemd is not running. It does what the installed unit says.
set -eu
setting() { sed -n "s/^$1=//p" "$ROOT/etc/systemd/system/handoff.service"; }

start() (
  mkdir -p "$ROOT/var/lib/$(setting StateDirectory)"
  cd "$(setting WorkingDirectory)"
  set -a
  # shellcheck source=/dev/null
  . "$(setting EnvironmentFile)"
  eval "exec $(setting ExecStart)" >>"$ROOT/log" 2>&1 &
  echo $! >"$ROOT/pid"
)

stop() {
  kill "$MAINPID"
  for _ in $(seq "$(setting TimeoutStopSec)0"); do
    ps -o stat= -p "$MAINPID" | grep -qv Z || return 0
    sleep 0.1
  done
  return 1
}

MAINPID=$(cat "$ROOT/pid" 2>/dev/null || true)
case $1 in
  enable | start) start ;;
  stop) stop ;;
  restart) stop && start ;;
  reload) eval "$(setting ExecReload)" ;;
  *) exit 1 ;;
esac
