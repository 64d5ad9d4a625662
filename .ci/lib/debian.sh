# Debian packages: installed on this machine, or only unpacked.

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_install() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        --no-remove -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 "$@" >/dev/null
}

# need [COMMAND:]PACKAGE…: installs each package, unless it or its command is there.
need() (
    missing=()
    for item; do
        have "${item%:*}" || dpkg-query -Wf '${Status}' "${item#*:}" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("${item#*:}")
    done
    ((${#missing[@]})) || exit 0
    lock apt
    echo "installing ${missing[*]}" >&2
    # An unrelated source may be unreachable. If Debian's is, the install says so.
    [[ -e $scratch/apt-updated ]] || as_root apt-get update -qq >&2 || true
    touch "$scratch/apt-updated"
    apt_install "${missing[@]}"
)

debian_mirror() {
    local release mirror
    release=$(source /etc/os-release && echo "$VERSION_CODENAME")
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
        "Release: $release" 'Component: main' 'Identifier: Packages')
    [[ $mirror ]] || die "apt has no source for Debian $release"
    echo "${mirror%%$'\n'*}"
}

# open_archive ARCHITECTURE SUITE…: sets `archive` to options that show apt those suites alone.
# The machine's own sources and lists stay as they are. Call it in a subshell: it takes a lock.
open_archive() {
    local architecture=$1 name state mirror suite
    name=apt-$(IFS=- && echo "$*")
    state=$cache/$name
    shift
    lock "$name"
    archive=(
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$state/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache="$state/index"
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
        -o APT::Sandbox::User="$(id -un)"
    )
    # apt takes a second or more for each step, so none is done twice in a run.
    [[ ! -e $scratch/$name ]] || return 0
    [[ -s $scratch/mirror ]] || debian_mirror >"$scratch/mirror"
    mirror=$(<"$scratch/mirror")
    mkdir -p "$state/lists/partial"
    for suite; do
        echo "deb [arch=$architecture signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >"$state/sources.list"
    # Hooks and extra indexes are for the machine's own lists.
    printf '#clear %s;\n' APT::Update Acquire::IndexTargets::deb::DEP-11{,-icons,-icons-small} >"$state/apt.conf"
    apt-get -c "$state/apt.conf" "${archive[@]}" update -qq --error-on=any
    touch "$scratch/$name"
}

# depends PACKAGE…: the packages of the open archive that these need, themselves included.
depends() {
    apt-cache "${archive[@]}" -o Dir::State::status=/dev/null depends --recurse --important "$@" | grep '^[a-z]'
}

# unpack FOLDER PACKAGE…: unpacks packages of the open archive, with /bin and /lib merged into /usr.
unpack() {
    local folder=$1 downloads file
    shift
    downloads=$(mktemp -d -p "$scratch")
    (cd "$downloads" && apt-get "${archive[@]}" -o Dir::State::status=/dev/null download -qq "$@")
    mkdir -p "$folder"/usr/{bin,lib}
    ln -sfn usr/bin "$folder/bin"
    ln -sfn usr/lib "$folder/lib"
    for file in "$downloads"/*.deb; do
        dpkg-deb --fsys-tarfile "$file" |
            tar -xC "$folder" --keep-directory-symlink --no-same-owner --exclude=./usr/share
    done
}
