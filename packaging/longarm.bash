# shellcheck shell=bash
# Completion for longarm(1). Commands and options come from the program's own help, so they are never out of date.

_longarm() {
  local current=$2 previous=$3 path=() words='' help
  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
  ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} != -* ]] && path=("${COMP_WORDS[1]}")
  ((COMP_CWORD > 2)) && [[ ${COMP_WORDS[1]} == bench ]] && path+=("${COMP_WORDS[2]}")
  help=$("$1" "${path[@]}" --help 2>/dev/null)

  case $previous in
    --transport) words='auto local rdma tcp' ;;
    --log-level) words='debug info warning error' ;;
    --limit)
      words='max_mr= max_mr_size= max_msg_sz= max_qp= max_cqe= max_qp_rd_atom= max_mw= max_srq='
      compopt -o nospace 2>/dev/null
      ;;
    *)
      if [[ $current == -* ]]; then
        words=$(sed -nE 's/^  (-[a-z],)? {0,8}(--[a-z-]+).*/\2/p' <<<"$help")
      else
        words=$(sed -nE '/^(Subc|C)ommands:/,/^$/s/^  ([a-z]+) .*/\1/p' <<<"$help")
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _longarm longarm
