#!/bin/bash
# Usage: demo.sh [BUILD_FOLDER [TRACE]]
# Four training jobs fail in fixed quarters of a small GPU, and then all finish in it as a pool.
# Then an idle notebook gives way to one of them, and wakes.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
PATH=$(readlink -f "${1:-$root/build}")/bin:$PATH
trace=${2:-$root/examples/traces/transformer.trace}
names=(job-{1..4})
seconds_each=3.5

folder=$(mktemp -d /tmp/vrampool-demo-XXXXXX)
clean_up() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2> /dev/null || true
  wait
  rm -rf "$folder"
}
trap clean_up EXIT
unset VRAMPOOL_{JOB,LIMIT,GUARANTEE,PRIORITY,PEAK,WAIT,COMMIT,PAUSE}
export VRAMPOOL_SOCKET=$folder/pool.sock

bold='' plain=''
if [[ -t 1 && -z ${NO_COLOR:-} ]]; then bold=$'\e[1m' plain=$'\e[0m'; fi
heading() { printf '\n%s%s%s\n\n' "$bold" "$*" "$plain"; }
indent() { sed 's/^./  &/'; }
fail() {
  echo "demo: $*" >&2
  exit 1
}

# What a job keeps between steps and needs within one, in MiB, and its number of steps.
read -r floor peak steps < <(awk '
  $1 == "a" { live += size[$2] = $3; if (live > peak) peak = live }
  $1 == "f" { live -= size[$2] }
  $1 == "s" { steps++; if (live > floor) floor = live }
  END { printf "%d %d %d\n", floor / 2^20 + 1, peak / 2^20 + 1, steps }' "$trace")
capacity=$(((3 * floor + peak) * 23 / 20))
capacity=$((capacity - capacity % 8))  # a quarter of it is whole granules
step_ms=$(awk "BEGIN { printf \"%d\", 1000 * $seconds_each / $steps }")

echo 'pause_after = "1s"' > "$folder/config"
start_daemon() {
  vrampoold --config "$folder/config" --backend "$1" --capacity "${capacity}m" --socket "$VRAMPOOL_SOCKET" \
    --metrics-listen 127.0.0.1:0 > "$folder/log" 2>&1 &
  daemon=$!
  until vrampool status > /dev/null 2>&1; do
    kill -0 "$daemon" 2> /dev/null || return 1
    sleep 0.02
  done
}

has_gpu=true
if start_daemon cuda; then
  heading "A private daemon, on the cuda backend"
else
  has_gpu=false
  start_daemon host || fail "the daemon did not start: $(cat "$folder/log")"
  heading "A private daemon, on the host backend: no GPU can be used here"
fi
indent << EOF
The pool has $capacity MiB. Four jobs replay the allocations of a training run, $(basename "$trace").
Each keeps $floor MiB between steps and needs $peak MiB within one: $((4 * peak)) MiB for all four.
EOF

declare -A pids
start_jobs() {
  for name in "${names[@]}"; do
    vrampool replay "$trace" --job "$name" --step-time "${step_ms}ms" --verify "$@" \
      > "$folder/$name" 2>&1 &
    pids[$name]=$!
  done
}

heading "1. Fixed shares: vrampool replay --limit 25%"
start_jobs --limit 25%
for name in "${names[@]}"; do
  wait "${pids[$name]}" && fail "$name fits in a quarter: the trace's peak is too near its floor."
  echo "$name: out of memory" | indent
done
printf '\n  $ vrampool why %s\n' "${names[0]}"
vrampool why "${names[0]}" | indent

heading "2. The same pool, with no option: vrampool replay"
start_jobs
address=$(vrampool status | sed -n '1s|.*http://\(.*\)/metrics|\1|p')
scrape() {
  exec 3<> "/dev/tcp/${address%:*}/${address##*:}"
  printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
  cat <&3
}
# Once every job has had a turn.
resident() { scrape | grep -c '^vrampool_job_steps_total.* [1-9]' || true; }
running() { for pid in "${pids[@]}"; do kill -0 "$pid" 2> /dev/null || return 1; done; }
shown=0
while running; do
  count=$(resident)
  ((count == shown)) || echo "$count of ${#names[@]} jobs have trained, and keep their weights" | indent
  shown=$count
  ((count < ${#names[@]})) || break
  sleep 0.2
done
printf '\n  $ vrampool status\n'
vrampool status | indent
printf '\n  $ curl http://%s/metrics\n' "$address"
scrape | grep -E '^vrampool_(job_(held_bytes|fragmentation_ratio)|device_turns_total)' |
  grep -v ' 0$' | indent
echo

for name in "${names[@]}"; do
  wait "${pids[$name]}" || fail "$name failed: $(cat "$folder/$name")"
  indent < "$folder/$name"
done
heading "All four finished in $capacity MiB, $((100 * capacity / (4 * peak)))% of what they need apart."

# A paused job is woken by the preload, which is for x86-64.
[[ $(uname -m) == x86_64 ]] || exit 0
if $has_gpu; then
  heading "3. An idle notebook: vrampool run --pause idle"
else
  heading "3. An idle notebook, on a simulated GPU: vrampool run --pause idle"
  kill "$daemon"
  wait "$daemon"
  while read -r variable; do export "${variable?}"; done < <(vrampool-sim create "$folder/gpu" --gpus 1)
  start_daemon cuda || fail "the daemon did not start: $(cat "$folder/log")"
fi
kept=$((capacity - peak * 3 / 4))
printf 'a 0 %d 0\nf 0\ns\n' $((kept << 20)) > "$folder/notebook.trace"
echo "It holds $kept MiB and does nothing for a while. A trainer comes that needs $peak MiB." | indent
vrampool run --job notebook --pause idle -- \
  vrampool replay "$folder/notebook.trace" --step-time 6s --verify > "$folder/notebook" 2>&1 &
notebook=$!
await_notebook() {
  until vrampool status notebook --json 2> /dev/null | grep -q "$1"; do
    kill -0 $notebook 2> /dev/null || fail "the notebook has ended: $(cat "$folder/notebook")"
    sleep 0.05
  done
}
await_notebook '"live_bytes":[1-9]'
vrampool replay "$trace" --job trainer --step-time "$((step_ms / 2))ms" > "$folder/trainer" 2>&1 &
trainer=$!
await_notebook '"state":"paused"'
printf '\n  $ vrampool status\n'
vrampool status | indent
echo
wait $trainer || fail "the trainer failed: $(cat "$folder/trainer")"
wait $notebook || fail "the notebook failed: $(cat "$folder/notebook")"
cat "$folder"/{trainer,notebook} | indent
vrampool history notebook | grep ' was paused ' | indent
heading "The trainer had the GPU, and the notebook woke with its data."
