# shellcheck shell=bash disable=SC2034
# What the lab's shell checks share.
set -euo pipefail

roce=192.0.2.1
roce6=2001:db8::1
iwarp=198.51.100.1
iwarp6=2001:db8:1::1

# together 'COMMAND' ...: runs the commands side by side, shows each one's output whole, and fails if any does.
together() {
  local commands=("$@") jobs=() logs=() i status=0 ended
  trap 'tail -n 20 "${logs[@]:i}"; exit 1' TERM
  for i in "${!commands[@]}"; do
    logs[i]=$(mktemp -p .)
    eval "${commands[i]}" >"${logs[i]}" 2>&1 &
    jobs[i]=$!
  done
  for i in "${!commands[@]}"; do
    ended=0
    wait "${jobs[i]}" || { ended=$? && status=1; }
    ((ended <= 128)) || ended="$ended, killed by SIG$(kill -l "$ended")"
    echo "== ${commands[i]}: status $ended"
    cat "${logs[i]}"
  done
  return $status
}

# lab_cases FILTER: runs some tests of lab_test, and fails if the filter matches none.
lab_cases() {
  [[ $(lab_test --gtest_list_tests --gtest_filter="$1" | wc -l) -gt 1 ]]
  lab_test --gtest_filter="$1"
}
