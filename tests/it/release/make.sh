#!/usr/bin/env bash
# Pins a release: make.sh PROGRAMS FIXTURE
# PROGRAMS is a folder with the release's three programs. FIXTURE is a folder with a handoff.yaml, and gets the stores.
set -euo pipefail

HANDOFF_RELEASE=$(cd "${1:?name the folder of programs}" && pwd)
HANDOFF_FIXTURE=$(cd "${2:?name the folder of the fixture}" && pwd)
export HANDOFF_RELEASE HANDOFF_FIXTURE

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../../scripts/lib.sh"

need faketime "install it with your package manager"
need pg_dump "install PostgreSQL's client programs"
need go "install it from https://go.dev/dl"

# Go asks the kernel for the time, out of faketime's reach. This server adds the offset that faketime exports.
server=$(mktemp -d)
trap 'rm -r "$server"' EXIT
clock=$(go env GOROOT)/src/time/time.go
sed -e '/^func Now() Time {$/{n;a\
offset, _ := syscall.Getenv("FAKETIME"); seconds, _ := atoi(offset); sec += int64(seconds)
}' -e 's/^import ($/&"syscall"/' "$clock" >"$server/time.go"
printf '{"Replace": {"%s": "%s"}}' "$clock" "$server/time.go" >"$server/overlay.json"
GOBIN=$server go install -overlay "$server/overlay.json" "github.com/nats-io/nats-server/v2@$NATS_VERSION"

runner="['env', 'PATH=$server:$PATH', 'faketime', '--exclude-monotonic', '2020-01-01 12:00:00 UTC']"
scripts/test --test it --config "target.'cfg(unix)'.runner = $runner" -- --ignored release::make
