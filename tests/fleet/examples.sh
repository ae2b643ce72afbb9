#!/bin/bash
# Runs the examples in BIN and checks what they print.
#   examples.sh BIN        all of them, on loopback in a network namespace of their own
#   examples.sh BIN HOST   the stores and the workers, listening on HOST
set -euo pipefail
bin=$(realpath "$1")
if (($# == 1)); then
  # shellcheck disable=SC2016  # The inner shell expands it.
  exec unshare --map-root-user --net bash -c 'ip link set lo up && exec "$@"' - "$0" "$bin" 127.0.0.1
fi
listen=$2:0

scratch=$(mktemp -d)
finish() {
  # shellcheck disable=SC2046  # One word for each process.
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -r "$scratch"
}
trap finish EXIT
cd "$scratch"
export LONGARM_REGISTRY=$scratch/names LONGARM_TOKEN_FILE=$scratch/token
echo "$SRANDOM$SRANDOM$SRANDOM$SRANDOM" >token

prints() {
  local wanted=$1 got
  got=$("$bin/$2" "${@:3}")
  if [[ $got != "$wanted" ]]; then
    echo "${*:2} printed '$got' instead of '$wanted'" >&2
    exit 1
  fi
  echo "ok after $SECONDS s: ${*:2}"
}

"$bin/04_store" serve "$listen" &
prints "0 cached, ending in sea" 04_store prefix the deep blue sea
prints "3 cached, ending in sky" 04_store prefix the deep blue sky

"$bin/05_block_store" serve "$listen" &
prints "checked 6 blocks" 05_block_store check 6

# Half of the workers start before the master, and half after it.
parts=()
for part in 1 2 3 4 master 5 6 7 8; do
  if [[ $part == master ]]; then
    prints "8 workers: the squares below 65536 add up to $((65535 * 65536 * 131071 / 6))" 06_master_workers master job 8 &
  else
    "$bin/06_master_workers" worker job "$listen" &
  fi
  parts+=($!)
done
for part in "${parts[@]}"; do wait "$part"; done

[[ $2 == 127.0.0.1 ]] || exit 0

seq 1000000 >model.bin
"$bin/01_server" &
"$bin/02_client" | cmp - model.bin
echo "ok: 02_client"

"$bin/03_async" | sort | diff - <(printf '%s\n' "hello, ticket "{0,1,2} "read: longarm")
echo "ok: 03_async"

"$bin/08_folders" | tr -d '\n' | grep -qxE '(11)?(22)?33'
echo "ok: 08_folders"

prints "the sum is 1000" 09_threads

[[ $("$bin/11_teams") == "inference sees llama/config" ]]
echo "ok: 11_teams"

mkdir site && cp model.bin site
[[ $("$bin/12_directories" site mirror) == *"fetched 1 files" ]]
cmp mirror/model.bin model.bin
echo "ok: 12_directories"

[[ $("$bin/13_buckets" site kept) == "sent 1 files, and the bucket has 3" ]]
cmp kept/site/model.bin model.bin
echo "ok: 13_buckets"

mkfifo ready
"$bin/07_replicas" mirror "$listen" >ready &
exec 3<ready
"$bin/07_replicas" origin "$listen" model.bin &
read -r -t 60 -u 3
kill $!
wait $! || true
"$bin/07_replicas" read | cmp - model.bin
echo "ok: 07_replicas"
