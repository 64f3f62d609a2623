#!/bin/bash
# Usage: runner_test.sh BUILD/bin
# Holds the kit's parts to their time, and tries its ./run on checks that pass, skip, fail and hang.
set -euo pipefail
bin=$1
source=$(dirname "$(readlink -f "$0")")/kit
kit=$(mktemp -d)
trap 'rm -rf "$kit"' EXIT
trap 'echo "Line $LINENO failed."' ERR
unset OUT

# expect STATUS COMMAND...
expect() {
  local status=0
  "${@:2}" || status=$?
  ((status == $1)) || { echo "${*:2} ended with $status, not $1"; exit 1; }
}
same() { [[ $1 == "$2" ]] || { echo "'$1' is not '$2'"; exit 1; }; }
reports() { expect 0 grep -q -- "$1" "$report"; }
files_in() { find "$1" -mindepth 1 -printf '%P\n' | sort | xargs; }
checks_of() { "$source/run" --list "$@" | grep -o '^[0-9][^ ]*' | xargs; }

# Every check is in one part, and each part ends within 9 minutes.
same "$(checks_of | xargs -n 1 | sort | xargs)" "$(files_in "$source/checks")"
mapfile -t totals < <("$source/run" --list | sed -n 's/^part. ends within \([0-9]*\) s.*/\1/p')
same ${#totals[@]} 5
for total in "${totals[@]}"; do ((total < 9 * 60)); done
[[ $(checks_of 1) == 70-examples* ]]
same "$(checks_of Part 2)" "$(checks_of part2)"
same "$(checks_of 72, checks/50-costs CuPy)" "72-compile 50-costs 74-cupy"

cp -r "$source"/{run,runner} "$kit"
echo test > "$kit/VERSION"
mkdir "$kit"/{bin,checks,parts}
printf '#!/bin/sh\necho Device: a stand-in, 1 MiB\n' > "$kit/bin/gpu_probe"
chmod +x "$kit/bin/gpu_probe"
printf '# limit: 1 s\nsleep 600\n' > "$kit/checks/11-hangs"
echo 'exit 3' > "$kit/checks/12-fails"
echo 'echo no such thing here; exit 77' > "$kit/checks/13-skips"
echo "echo '[  PASSED  ] 0 tests.'" > "$kit/checks/14-is-empty"
# shellcheck disable=SC2016
echo 'echo a finding; echo kept > "$REPORT/kept"' > "$kit/checks/21-passes"
# shellcheck disable=SC2016
echo 'echo "so far: $PPID"; sleep 600' > "$kit/checks/31-is-cut-off"
printf '%s\n' 11-hangs 12-fails 13-skips 14-is-empty > "$kit/parts/1"
echo 21-passes > "$kit/parts/2"
same "$("$kit/run" --list 1 | grep '^part')" "part1 ends within $((20 + 1 + 3 * 60 + 5 * 2)) s on a GPU."

expect 1 env OUT="$kit/out" "$kit/run"
same "$(files_in "$kit/out")" "part1.tar.gz part1.txt part2.tar.gz part2.txt"
report=$kit/out/part1.txt
reports '^11-hangs .* TIMED OUT'
reports '^12-fails .* FAILED with status 3'
reports '^13-skips .* skipped: no such thing here'
reports '^14-is-empty .* FAILED: it ran no test'
reports '^3 of 4 checks failed'
report=$kit/out/part2.txt
reports '^21-passes .* passed'
reports '^a finding'
same "$(tar -xzOf "$kit/out/part2.tar.gz" part2/21-passes.log part2/kept | sort | xargs)" "a finding kept"

report=$kit/report/report.txt
expect 0 "$kit/run" --simulated 13-skips 21
reports 'run on THE SIMULATION'
expect 2 "$kit/run" 15
expect 2 "$kit/run" 21 --report

# A run that is killed leaves both files, with all that was known.
TMPDIR=$kit "$kit/run" 21 31 12 &
until grep -q '^so far' "$report"; do kill -0 $! && sleep 0.05; done
kill -KILL $! "-$(sed -n 's/^so far: //p' "$report")"
reports '^21-passes .* passed'
reports '^31-is-cut-off .* CUT OFF'
reports '^12-fails .* NOT RUN'
same "$(tar -xzOf "$kit/report/report.tar.gz" report/kept)" kept

# The simulation cannot pass for a GPU.
rm -r "${kit:?}/bin"
ln -s "$bin" "$kit/bin"
expect 1 env LD_LIBRARY_PATH="$bin/../sim" "$kit/run" 21
reports 'NOTHING WAS RUN'
reports 'libcuda.so.1 is the simulation'
