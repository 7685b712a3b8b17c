#!/bin/sh
# Registers each named service with the local agent, as a team's own deployment would.
set -eu
for name in "$@"; do
  consul services register -name="$name" -address=127.0.0.1 -port="${APP_PORT:-9000}" -tag=public
done
