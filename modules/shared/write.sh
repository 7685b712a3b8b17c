# Writes FILE aside, checks it, renames it into place and reloads. file.tf sets the variables.
set -eu

fail() {
  printf '%s\n' "$1" >&2
  exit 1
}

case $FILE in /*) ;; *) FILE=$PWD/$FILE ;; esac
[ ! -d "$FILE" ] || fail "$FILE is a directory; path must name a file"

packed='' part=0
while [ "$part" -lt "$TFSYNC_PARTS" ]; do
  eval "packed=\$packed\$TFSYNC_PART_$part"
  unset "TFSYNC_PART_$part"
  part=$((part + 1))
done

# Hidden, and with another ending, so that no `include *.conf` finds it.
mkdir -p "${FILE%/*}/"
CANDIDATE=$(mktemp "${FILE%/*}/.${FILE##*/}.XXXXXX")
export CANDIDATE
trap 'rm -f "$CANDIDATE"' EXIT
trap 'exit 1' HUP INT TERM
printf '%s\n' "$packed" | base64 -d | gzip -dc >"$CANDIDATE"
chmod "$TFSYNC_MODE" "$CANDIDATE"

/bin/sh -ec "$TFSYNC_CHECK" || fail "check_command failed, so $FILE is unchanged"
# With no stamp until the reload has succeeded, even a run that is killed is done again.
rm -f -- "$TFSYNC_STAMP_FILE"
mv -f "$CANDIDATE" "$FILE"
/bin/sh -ec "$TFSYNC_RELOAD" || fail "reload_command failed; $FILE is written, and the next run tries again"
printf %s "$TFSYNC_STAMP" >"$TFSYNC_STAMP_FILE"
