# The Open POSIX Test Suite. Debian's binary package has only some of it.

# Prints a folder with its source.
posix_suite() {
    cached posix-suite fetch_posix_suite
}

fetch_posix_suite() {
    local folder=$1 state options
    state=$(mktemp -d -p "$scratch")
    mkdir -p "$state/lists/partial" "$folder"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) bookworm main" >"$state/sources.list"
    options=(
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$state/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=
        -o APT::Sandbox::User="$(id -un)"
    )
    apt-get "${options[@]}" update -qq --error-on=any
    (cd "$state" && apt-get "${options[@]}" source -qq --download-only posixtestsuite)
    tar -xf "$state"/posixtestsuite_*.orig.tar.* -C "$folder" --strip-components=1 --no-same-owner
}
