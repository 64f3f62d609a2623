# Completion of the vrampool command in bash. The command itself says what may come next.

_vrampool() {
  local word=${COMP_WORDS[COMP_CWORD]} index choice
  COMPREPLY=()
  for ((index = 1; index < COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == -- ]] || continue
    # The rest is the command of `run`.
    if declare -F _command_offset > /dev/null; then _command_offset $((index + 1)); fi
    return
  done
  while IFS= read -r choice; do
    # A job's name is any user's text, so it is quoted and never expanded.
    printf -v choice %q "$choice"
    if [[ $choice == "$word"* && ($choice != -* || $word == -*) ]]; then COMPREPLY+=("$choice"); fi
  done < <(timeout 2 "${COMP_WORDS[0]/#\~/$HOME}" --complete \
    "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2> /dev/null)
}

complete -o default -F _vrampool vrampool
