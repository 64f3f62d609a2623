#!/bin/bash
# Usage: lint.sh [--format]
# Runs every linter, also after one has failed. With --format, rewrites the files instead.
# It needs a finished build/ and `install-deps.sh lint`; `make lint` sees to both.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
tools=.deps/tools/bin

files() { git ls-files --cached --others --exclude-standard -- "$@"; }
mapfile -t cpp < <(files '*.cpp' '*.hpp' '*.c' '*.h' '*.cu')
mapfile -t units < <(files '*.cpp' '*.c')
mapfile -t python_source < <(files 'libclient/*.py' 'packaging/*.py' 'scripts/*.py')
mapfile -t shell < <(git grep --untracked -lE '^#!/bin/(ba)?sh$' -- ':!*.md' ':!*pp' ':!*.py')

if [[ ${1:-} == --format ]]; then
  clang-format-16 -i "${cpp[@]}" && $tools/ruff format .
  exit
fi

failed=()
# check NAME COMMAND...
check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}

# PyTorch's types come from the environment that `make venv` makes.
mypy_options=(--strict)
[[ ! -x .venv/bin/python ]] || mypy_options+=(--python-executable .venv/bin/python)

check clang-format clang-format-16 --dry-run --Werror "${cpp[@]}"
check "ruff check" $tools/ruff check .
check "ruff format" $tools/ruff format --check .
check mypy $tools/mypy "${mypy_options[@]}" "${python_source[@]}"
check "mypy on the dashboard" $tools/mypy --strict metrics/grafana/generate.py
check "the dashboard is what \`make dashboard\` gives" \
  cmp metrics/grafana/dashboards/vrampool.json <($tools/python metrics/grafana/generate.py)
check shellcheck shellcheck --external-sources "${shell[@]}"
check clang-tidy $tools/python scripts/tidy.py --jobs "${JOBS:-2}" "${units[@]}"

if ((${#failed[@]} > 0)); then
  printf 'lint: %s failed\n' "${failed[@]}" >&2
  exit 1
fi
