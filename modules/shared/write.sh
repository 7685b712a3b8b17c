# shellcheck shell=sh
# Writes FILE aside, checks it, renames it into place and reloads. file.tf sets the variables.
set -eu

fail() {
  printf '%s\n' "$1" >&2
  exit 1
}

# Runs one of the user's commands. Terraform reads our output until every process has closed it, so
# the command gets a file instead, which a child that it leaves behind may keep.
run() {
  /bin/sh -ec "$1" >&7 2>&7 7>&- 8<&- 9<&- && status=0 || status=$?
  cat <&8
  return "$status"
}

reload() {
  run "$TFSYNC_RELOAD"
}

# A module whose reader needs more care has its own `reload`.
# shellcheck source=/dev/null
[ ! -f "${0%/*}/reload.sh" ] || . "${0%/*}/reload.sh"

case $FILE in /*) ;; *) FILE=$PWD/$FILE ;; esac
[ ! -d "$FILE" ] || fail "$FILE is a directory; path must name a file"

# A rename would replace a link, so find what it leads to, which need not exist yet.
target=$FILE links=0
while [ -L "$target" ]; do
  [ $((links += 1)) -le 40 ] || fail "$FILE is a loop of symbolic links; path must lead to a file"
  link=$(readlink "$target")
  case $link in /*) target=$link ;; *) target=${target%/*}/$link ;; esac
done

packed='' part=0
while [ "$part" -lt "$TFSYNC_PARTS" ]; do
  eval "packed=\$packed\$TFSYNC_PART_$part"
  unset "TFSYNC_PART_$part"
  part=$((part + 1))
done

mkdir -p "${target%/*}/"
[ -w "${FILE%/*}/" ] || fail "${FILE%/*}/ must be writable, so $FILE is unchanged"

# Hidden, and with another ending, so that no `include *.conf` finds it.
aside=${target%/*}/.${target##*/}.XXXXXX
output=$(mktemp "$aside")
# shellcheck disable=SC2094
exec 7>>"$output" 8<"$output"
rm -f "$output"
CANDIDATE=$(mktemp "$aside")
export CANDIDATE
trap 'rm -f "$CANDIDATE"' EXIT
trap 'cat <&8; exit 1' HUP INT TERM
printf '%s\n' "$packed" | base64 -d | gzip -dc >"$CANDIDATE"

if [ -e "$target" ]; then
  # `stat` and `chown --reference` differ between systems.
  read -r _ _ owner group _ <<END
$(ls -ldn "$target")
END
  # Only root may give a file away, but any member of a group may keep that.
  chgrp "$group" "$CANDIDATE" 2>/dev/null || printf 'Warning: %s cannot keep its group %s\n' "$FILE" "$group" >&2
  chmod "$TFSYNC_MODE" "$CANDIDATE"
  chown "$owner" "$CANDIDATE" 2>/dev/null || printf 'Warning: %s cannot keep its owner %s\n' "$FILE" "$owner" >&2
else
  chmod "$TFSYNC_MODE" "$CANDIDATE"
fi

check_began=$(date +%s)
run "$TFSYNC_CHECK" || fail "check_command failed, so $FILE is unchanged"
check_seconds=$(($(date +%s) - check_began))
# With no stamp until the reload has succeeded, even a run that is killed is done again.
rm -f -- "$TFSYNC_STAMP_FILE"
mv -f "$CANDIDATE" "$target"
[ -z "$TFSYNC_RELOAD" ] || reload "$target" "$check_seconds" ||
  fail "reload_command failed; $FILE is written, and the next run tries again"
printf %s "$TFSYNC_STAMP" >"$TFSYNC_STAMP_FILE"
