# shellcheck shell=bash
# An operator's steps to a cluster with no cloud, as tests/demo takes them.

REPOSITORY=$LAB_SRC/../..
KEELSON=$(cd "$REPOSITORY" && realpath -m "${KEELSON_BINARY:-dist/keelson}")
# Nodes fetch everything from here: keelson, the assets and the state.
SERVER=http://$LAB_GATEWAY:8000

lab() { "$LAB_SRC/lab" "$@"; }

show() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

keelson() { lab net env -i -C "$STATE/operator" "$KEELSON" "$@"; }

start_server() {
  mkdir -p "$STATE"/{operator,www}
  ln -s "$ASSETS" "$STATE/www/assets"
  cp "$KEELSON" "$STATE/www/keelson"
  lab net setsid --fork python3 -m http.server -b "$LAB_GATEWAY" -d "$STATE/www" 8000 \
    </dev/null >"$STATE/www.log" 2>&1
  wait_for 30 lab net curl -f --noproxy '*' "$SERVER/" || die "the file server did not start"
}

lab_settings() {
  sed -e "s|@ASSETS@|$SERVER/assets|" -e "s|@PAUSE@|$(head -c 64 "$ASSETS/pause.tar.sha256")|" \
    -e "s|@BUSYBOX@|$(head -c 64 "$ASSETS/busybox.tar.sha256")|" "$LAB_SRC/settings.yaml"
}

# publish_cluster NAME SETTINGS: SETTINGS is YAML to add to what `init` writes.
publish_cluster() {
  start_server
  show keelson init "$1" --cloud none --kubernetes "$K8S_VERSION" --assets "$SERVER/assets"
  echo "$2" >>"$STATE/operator/cluster.yaml"
  show keelson publish --state "file://$STATE/www/state"
}

# user_data GROUP: writes $STATE/GROUP.user-data.
user_data() {
  show keelson user-data --state "$SERVER/state" --agent-url "$SERVER/keelson" --group "$1" >"$STATE/$1.user-data"
}

# await WHAT SECONDS COMMAND...: on a time-out, shows what the caller's `diagnose` prints.
await() {
  printf 'waiting for %s ... ' "$1" >&2
  if ! POLL=1 wait_for "${@:2}"; then
    diagnose >&2
    die "gave up on $1"
  fi
  echo "there at $SECONDS s" >&2
}
