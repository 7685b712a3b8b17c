# Usage: agent.sh start|stop DIRECTORY. main.tf sets the variables that `start` needs.
#
# An agent holds a lock on its directory for as long as it runs. So either command can be cut short
# and run again, no agent is started twice, and no signal goes to a process id that is out of date.
set -eu
dir=$2

is_running() {
  ! flock --nonblock --shared "$dir/lock" true
}

request() {
  curl --silent --fail --noproxy '*' --max-time 5 "$@"
}

has_joined() {
  request "http://$ADDRESS:8500/v1/status/leader" >/dev/null
}

# What cloud-init would do on a real machine. The password stays out of the process list.
report() {
  until has_joined; do pause; done
  until printf 'Authorization: Bearer %s' "$PASSWORD" | request --request PUT --header @- \
    --header 'Content-Type: application/json' \
    --data "{\"status\": \"ready\", \"message\": \"serving on $ADDRESS:8500\"}" "$STATUS_URL"; do
    pause
  done
}

# Gives up once the agent has ended.
pause() {
  sleep 0.5
  [ -d "$dir" ] && is_running || exit 1
}

case $1 in
start)
  mkdir -p "$dir"
  # The lock passes to the agent, which has a session of its own and so outlives Terraform.
  if flock --nonblock 9; then
    rm -f "$dir/pid"
    printf '%s\n' "$CONFIG" >"$dir/config.json"
    setsid --fork sh "$0" boot "$dir" </dev/null >>"$dir/log" 2>&1
  fi 9>"$dir/lock"

  deadline=$(($(date +%s) + 60))
  until has_joined; do
    if ! is_running || [ "$(date +%s)" -gt "$deadline" ]; then
      echo "the agent has not joined; $dir/log ends with:"
      tail -n 5 "$dir/log"
      exit 1
    fi
    sleep 0.2
  done
  ;;

boot)
  echo $$ >"$dir/pid"
  report 9>&- &
  exec consul agent -config-file="$dir/config.json" -data-dir="$dir/data"
  ;;

stop)
  [ -e "$dir/lock" ] || exit 0
  if is_running; then
    # On SIGTERM an agent leaves, which takes its node out of the catalog.
    kill -TERM "-$(cat "$dir/pid")"
    flock --wait 60 "$dir/lock" true
  fi
  rm -r "$dir"
  ;;
esac
