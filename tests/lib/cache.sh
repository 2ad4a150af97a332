# shellcheck shell=bash
# The one folder that tests download into. Source this under `set -euo pipefail`.

CACHE=${BELLPULL_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bellpull}
[[ $CACHE == /* ]] || CACHE=$PWD/$CACHE

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# cached NAME COMMAND...
# Runs `COMMAND... $CACHE/NAME` to fill that folder, unless an earlier run did, and prints the
# folder. Other runs wait meanwhile, and a folder that was left half filled starts again. Change
# NAME when what belongs in the folder changes.
#
# Do not call this from a condition or a command substitution: bash turns `set -e` off there.
cached() {
    local folder=$CACHE/$1
    shift
    if [[ ! -e $folder.complete || ! -d $folder ]]; then
        mkdir -p "$CACHE"
        (
            flock --wait 1800 9 || die "another run has held $folder.lock for 30 minutes"
            [[ -e $folder.complete && -d $folder ]] && exit
            echo "Fetching ${folder##*/} into $CACHE" >&2
            rm -rf "$folder" "$folder.complete"
            mkdir "$folder"
            "$@" "$folder" >&2
            touch "$folder.complete"
        ) 9>"$folder.lock"
    fi
    echo "$folder"
}
