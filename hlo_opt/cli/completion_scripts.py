"""Each shell's side of `completion.py`. A reply is a line: `plain VALUE`, `file` or `dir`."""

_BASH = """\
%(complete_func)s() {
    local type value
    while read -r type value; do
        case $type in
            plain) COMPREPLY+=("$value"); [[ $value != *= ]] || compopt -o nospace ;;
            file) compopt -o default ;;
            dir) compopt -o dirnames ;;
        esac
    done < <(env COMP_LINE="${COMP_LINE:0:COMP_POINT}" %(complete_var)s=bash_complete "$1")
}

complete -F %(complete_func)s %(prog_name)s
"""

_ZSH = """\
%(complete_func)s() {
    local type value line="${words[1,CURRENT-1]} $PREFIX"
    compset -P '*[=:]'
    while read -r type value; do
        case $type:$value in
            plain:*=) compadd -S '' -- "$value" ;;
            plain:*) compadd -- "$value" ;;
            file:*) _files ;;
            dir:*) _files -/ ;;
        esac
    done < <(env COMP_LINE="$line" %(complete_var)s=zsh_complete %(prog_name)s)
    (( compstate[nmatches] ))
}

compdef %(complete_func)s %(prog_name)s
"""

_FISH = """\
function %(complete_func)s
    set -l word (string match -r '^(.*[=:]|)(.*)' -- (commandline -ct))
    for line in (env COMP_LINE=(commandline -cp) %(complete_var)s=fish_complete %(prog_name)s)
        set -l reply (string split -m 1 ' ' -- $line)
        switch $reply[1]
            case plain
                printf '%%s\\n' $word[2]$reply[2]
            case file
                printf '%%s\\n' $word[2](__fish_complete_path $word[3])
            case dir
                printf '%%s\\n' $word[2](__fish_complete_directories $word[3])
        end
    end
end

complete --no-files --command %(prog_name)s --arguments '(%(complete_func)s)'
"""

SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}
