# shellcheck shell=sh
# A reload that HAProxy cannot miss. write.sh reads this file.
#
# HAProxy drops a request to reload that comes during a reload. That does no harm if the reload began
# after the file went live, since it then reads the file. So it is enough that HAProxy was at rest at
# some moment between the rename and the request, whoever else reloads it.

# Prints the ids of the HAProxy processes that Linux shows us, without their workers.
haproxies() {
  grep -lsx haproxy /proc/[0-9]*/comm | while IFS=/ read -r _ _ pid _; do
    parent=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$pid/status" 2>/dev/null)
    grep -qsx haproxy "/proc/$parent/comm" || echo "$pid"
  done
}

# Whether process $1 was told to load the file or its directory, and not just to check it.
# shellcheck disable=SC3013 # Every sh has -ef, and POSIX has since 2024.
loads_file() {
  tr '\0' '\n' 2>/dev/null <"/proc/$1/cmdline" | {
    found=false
    while IFS= read -r word; do
      case $word in -c) exit 1 ;; /*) ;; *) word=/proc/$1/cwd/$word ;; esac
      if [ "$word" -ef "$FILE" ] || [ "$word" -ef "${FILE%/*}/" ]; then found=true; fi
    done
    "$found"
  }
}

# Whether process $1 is starting or reloading. At rest, a master sleeps and catches SIGUSR2, and an
# HAProxy without one ignores it. The signal is the bit 0x800 of each mask.
is_busy() {
  asleep=false held=false caught=false ignored=false
  while read -r field value _; do
    case $field$value in
      State:[ZX]) return 1 ;;
      State:S) asleep=true ;;
      ShdPnd:*[89a-f]?? | SigBlk:*[89a-f]??) held=true ;;
      SigCgt:*[89a-f]??) caught=true ;;
      SigIgn:*[89a-f]??) ignored=true ;;
    esac
  done 2>/dev/null <"/proc/$1/status" || return 1
  if "$caught"; then "$held" || ! "$asleep"; else "$held" || ! "$ignored"; fi
}

# Waits until each of `watched` has been at rest. One that may be a stranger's fails no run.
await_rest() {
  deadline=$(($(date +%s) + patience))
  for pid in $watched; do
    while is_busy "$pid"; do
      if [ "$(date +%s)" -ge "$deadline" ]; then
        [ -n "$ours" ] || return 0
        fail "HAProxy (process $pid) is still loading after $patience s; $FILE is written, and the next run tries again"
      fi
      sleep 0.05
    done
  done
}

# $1 is the file behind any links, and $2 the seconds that check_command took.
reload() {
  ours='' watched=$(haproxies)
  for pid in $watched; do
    if loads_file "$pid"; then ours="$ours $pid"; fi
  done
  if [ -n "$ours" ]; then
    watched=$ours patience=120
  else
    # It is out of sight, so outlast a reload, which takes about as long as a check.
    patience=10
    sleep $((1 + 2 * $2))
  fi

  # Two of `haproxy -sf` at once would leave two HAProxies running. The lock ends with this script.
  lock=${1%/*}/.tfsync-reload.lock
  if command -v flock >/dev/null; then
    [ -e "$lock" ] || (umask 022 && : >>"$lock")
    if [ -r "$lock" ]; then exec 9<"$lock" && flock 9; fi
  fi

  await_rest
  run "$TFSYNC_RELOAD" || return
  # So that the change is live when the run ends.
  await_rest
}
