# Every script sources this first. It leaves the shell at the top of the checkout.

shopt -s inherit_errexit nullglob
umask 022
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/rawthread-ci
mkdir -p "$cache"

# Open to all users: some tests drop root and then run a staged program.
scratch=$(mktemp -d -t rawthread-ci.XXXXXX)
chmod 755 "$scratch"

# Root has every privilege and these scripts install every tool, so a test that skips is a failure.
if ((EUID == 0)); then export CI=true; fi

# The process that `limited` is waiting for, and a script that runs beside this one.
running= beside=
finish() {
    local process
    for process in $running $beside; do kill "$process" 2>/dev/null || true; done
    # A background install is left to finish: apt does not recover from being killed.
    wait
    rm -rf "$scratch"
}
trap finish EXIT

say() { printf '\n== %s\n' "$*" >&2; }
complain() {
    echo "error: $*" >&2
    return 1
}
die() { complain "$@" || exit; }
have() { command -v "$1" >/dev/null; }

[[ $(uname -m) == x86_64 ]] || die "these scripts need an x86_64 machine; elsewhere, run 'cargo test'"

# limited COMMAND…: fails if COMMAND runs for more than RAWTHREAD_CI_TIMEOUT seconds.
limited() {
    local seconds=${RAWTHREAD_CI_TIMEOUT:-1200} status=0
    # timeout leaves the terminal's process group, so Ctrl-C reaches it only through `finish`.
    timeout --kill-after=5 "$seconds" "$@" </dev/null &
    running=$!
    wait "$running" || status=$?
    running=
    ((status != 124)) || complain "still running after $seconds s: $1" || return
    return "$status"
}

# cached NAME FUNCTION ARGUMENT…: prints a folder that `FUNCTION FOLDER ARGUMENT…` has filled.
# It is filled anew if the function or arguments change, or if the last attempt did not finish.
cached() (
    name=$1 fill=$2
    shift 2
    folder=$cache/$name-$(digest "$(declare -f "$fill")" "$@")
    lock "$name"
    if [[ ! -e $folder.done || ! -e $folder ]]; then
        echo "fetching $name" >&2
        rm -rf "$folder"
        "$fill" "$folder" "$@" >&2
        touch "$folder.done"
    fi
    echo "$folder"
)

# lock NAME: waits for the lock NAME, and holds it to the end of the current subshell.
lock() {
    local file
    exec {file}>"$cache/$1.lock"
    flock "$file"
}

digest() { md5sum <<<"$*" | cut -c1-8; }

# attempt NAME COMMAND…: notes the result for `verdict`, so that one failure does not hide the next.
# COMMAND runs without `set -e`.
results=() failures=0
attempt() {
    local name=$1 start=$SECONDS result=ok
    shift
    say "$name"
    "$@" || { result=FAILED failures=$((failures + 1)); }
    results+=("$(printf '%-6s %4d s  %s' "$result" $((SECONDS - start)) "$name")")
}

verdict() {
    say "${0##*/}: $failures of ${#results[@]} failed, $SECONDS s in all"
    printf '%s\n' "${results[@]}" >&2
    ((failures == 0 && ${#results[@]} > 0))
}

source .ci/lib/debian.sh
source .ci/lib/conda.sh
source .ci/lib/rust.sh
