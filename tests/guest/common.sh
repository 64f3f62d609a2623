#!/bin/bash
# How each script of checks begins, in its guest.
set -Eeuo pipefail
grep -q systemd.run=/mnt/checks.sh /proc/cmdline || {
  echo "This changes the machine that it runs on. Use \`make test-guest\`." >&2
  exit 2
}
exec > /dev/ttyS0 2>&1
cd /tmp
export SYSTEMD_COLORS=0 SYSTEMD_PAGER=cat
trap '((BASH_SUBSHELL > 0)) || {
  echo "FAILED at line $LINENO: $BASH_COMMAND"
  journalctl --no-pager -n 40 -u "vrampoold*" -u "slurm*" -u docker
  tail ./*.log
} > /dev/ttyS0' ERR

# shellcheck disable=SC2034
config=/etc/vrampool/vrampoold.toml
check() { echo "== $* ($SECONDS s)"; }
as() { setpriv --reuid "$1" --regid "$1" --init-groups "${@:2}"; }
fails() { ! "$@"; }
eventually() {
  local deadline=$((SECONDS + 120))
  until "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.5
  done
}
property() { systemctl show --value --property "$1" vrampoold.service; }
# says PATTERN COMMAND...
says() { grep -qE -- "$1" <<< "$("${@:2}" 2>&1)"; }
silent() { [[ -z $("$@" 2>&1 | tee /dev/stderr) ]]; }
