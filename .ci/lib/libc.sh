# Builds of glibc other than the machine's.

supported_glibcs=(2.34 2.36 2.39 2.41 2.43 2.44)
refused_libcs=(2.31)
# The stand-in only has to load on these, and leave the threads to them.
ancient_glibcs=(2.17 2.28)
own_glibc=$(getconf GNU_LIBC_VERSION | cut -d" " -f2)

# find_libc VERSION: sets `from` to where that glibc is packaged, and `libgcc_from` to a suite whose
# libgcc runs on it.
find_libc() {
    case $1 in
        2.31) from=bullseye libgcc_from=bullseye ;;
        2.34) from=conda-forge libgcc_from=bullseye ;;
        2.36) from=bookworm libgcc_from=bookworm ;;
        2.39) from=conda-forge libgcc_from=bookworm ;;
        2.41) from=trixie libgcc_from=trixie ;;
        2.43) from=forky libgcc_from=forky ;;
        2.44) from=experimental libgcc_from=forky ;;
        *) die "no source of glibc $1 is listed in .ci/lib/libc.sh" ;;
    esac
}

# libc VERSION x86_64|aarch64: prints a folder with that glibc's shared objects and a libgcc_s.
libc() {
    local from libgcc_from
    find_libc "$1"
    cached "glibc-$1-$2" fetch_libc "$1" "$2" "$from" "$libgcc_from"
}

fetch_libc() {
    local folder=$1 version=$2 cpu=$3 from=$4 libgcc_from=$5 debian=arm64 conda=aarch64 tree libraries
    if [[ $cpu == x86_64 ]]; then debian=amd64 conda=64; fi
    tree=$(mktemp -d -p "$scratch")
    libraries=$tree/usr/lib/$cpu-linux-gnu
    (open_archive "$debian" "$libgcc_from" && unpack "$tree" libgcc-s1)
    if [[ $from == conda-forge ]]; then
        conda_unpack "$tree/conda" "sysroot_linux-$conda=$version"
        cp -L "$tree/conda/$cpu-conda-linux-gnu"/sysroot/lib64/{ld-linux*,lib{c,m,dl,pthread,resolv,rt,thread_db,util}}.so.? "$libraries"
    else
        (open_archive "$debian" "$from" && unpack "$tree" libc6)
    fi
    # Debian's testing and experimental suites move on.
    grep -qaF "release version $version" "$libraries/libc.so.6" ||
        die "$from no longer has glibc $version: update .ci/lib/libc.sh"
    mkdir "$folder"
    cp -L "$libraries"/*.so.? "$folder"
}

# static_libc VERSION x86_64|aarch64: prints a folder with that glibc's archives and start files.
static_libc() {
    local from libgcc_from
    find_libc "$1"
    cached "glibc-static-$1-$2" fetch_static_libc "$1" "$2" "$from" "$libgcc_from"
}

fetch_static_libc() {
    local folder=$1 version=$2 cpu=$3 from=$4 libgcc_from=$5 debian=arm64 conda=aarch64 tree archives
    if [[ $cpu == x86_64 ]]; then debian=amd64 conda=64; fi
    tree=$(mktemp -d -p "$scratch")
    mkdir "$folder"
    if [[ $from == conda-forge ]]; then
        conda_unpack "$tree/conda" "sysroot_linux-$conda=$version"
        archives=$tree/conda/$cpu-conda-linux-gnu/sysroot/usr/lib64
    else
        (open_archive "$debian" "$from" && unpack "$tree" libc6-dev)
        archives=$tree/usr/lib/$cpu-linux-gnu
    fi
    cp -L "$archives"/*.[ao] "$folder"
    grep -qaP "\x00\Q$version\E\x00" "$folder/libc.a" || die "$from no longer has glibc $version: update .ci/lib/libc.sh"
    # On x86_64 this is a linker script, with the paths of an installed glibc.
    if grep -qI GROUP "$folder/libm.a"; then sed -i 's|/[^ ]*/lib\([^/ ]*\.a\)|lib\1|g' "$folder/libm.a"; fi
    # The machine's unwinder needs glibc 2.35.
    if [[ $libgcc_from == bullseye ]]; then
        (open_archive "$debian" bullseye && unpack "$tree" libgcc-10-dev)
        cp "$tree/usr/lib/gcc/$cpu-linux-gnu/10/libgcc_eh.a" "$folder"
    fi
}

# Prints a root to link against for glibc 2.31, which lacks the symbol versions of 2.34.
old_sysroot() {
    cached sysroot-2.31 fetch_old_sysroot
}

fetch_old_sysroot() {
    local link
    open_archive amd64 bullseye
    unpack "$1" libc6 libc6-dev linux-libc-dev libgcc-s1
    # Absolute links would lead to the machine's own libraries.
    find "$1" -lname '/*' | while read -r link; do ln -sfn "$1$(readlink "$link")" "$link"; done
}

# Prints a root to link against and to run on for each of `ancient_glibcs`, with colons between them.
ancient_sysroots() {
    local version folders=()
    for version in "${ancient_glibcs[@]}"; do
        folders+=("$(cached "sysroot-$version" fetch_ancient_sysroot "$version")/x86_64-conda-linux-gnu/sysroot")
    done
    (IFS=: && echo "${folders[*]}")
}

fetch_ancient_sysroot() {
    # glibc loads the unwinder for `pthread_exit`, and the machine's needs a newer glibc.
    conda_unpack "$1" "sysroot_linux-64=$2" kernel-headers_linux-64 libgcc=14
    cp -L "$1/lib/libgcc_s.so.1" "$1/x86_64-conda-linux-gnu/sysroot/lib64"
}

# gcc looks for start files and libraries beside itself before it looks in the sysroot.
old_cc_flags() {
    local sysroot
    sysroot=$(old_sysroot)
    echo "--sysroot=$sysroot -B$sysroot/usr/lib/x86_64-linux-gnu"
}

# The same, for rustc.
old_link_flags() {
    local flags
    flags=$(old_cc_flags)
    echo "-Clink-arg=${flags// / -Clink-arg=}"
}

# use_libc STAGE VERSION: makes the staged programs load that glibc.
# They are patched because, under `ld.so --library-path`, a test could not run itself again.
use_libc() {
    local stage=$1 libc file loaded
    libc=$(libc "$2" x86_64)
    # A copy, since a test that drops root may not reach the cache.
    cp -r "$libc" "$stage/libc"
    for file in "$stage"/{.,deps,examples,fixtures}/*; do
        patchelf --print-interpreter "$file" &>/dev/null || continue
        patchelf --set-interpreter "$stage/libc/ld-linux-x86-64.so.2" "$file"
        patchelf --force-rpath --set-rpath "$stage/libc:\$ORIGIN" "$file"
        loaded=$(LD_TRACE_LOADED_OBJECTS=1 "$file")
        [[ $loaded == *"=> $stage/libc/libc.so.6"* ]] || die "$file does not load glibc $2: $loaded"
    done
}
