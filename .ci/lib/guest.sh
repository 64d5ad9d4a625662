# Emulated arm64 machines. They run real kernels: qemu-user refuses our clone flags and has no ptrace.

# glibc, kernel, CPU, and the tests to run if not all. `max` has SME and signs return addresses,
# and is slower to emulate, so it gets the tests that meet its signal frames or walk a stack.
guests=(
    '2.44 16k neoverse-n1'
    '2.44 16k max overflow::handlers:: overflow::own_handler:: a_captured_backtrace dump::it_shows names_the_start'
    # This CPU's atomic operations are pairs of instructions, which no single step gets through.
    '2.36 4k  cortex-a72  glibc:: this_libcs_recording the_kernel_made'
    # Before 2.36, glibc on aarch64 has another flag for "single-threaded".
    '2.34 16k neoverse-n1 glibc::'
)

need_guest_tools() {
    need jq make cpio cc:gcc libc6-dev aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    need aarch64-linux-gnu-g++:g++-aarch64-linux-gnu
    have qemu-system-aarch64 || (
        lock apt
        echo "installing qemu-system-arm" >&2
        # Debian 12's own qemu cannot be installed beside a qemu-utils from backports.
        open_archive amd64 bookworm bookworm-backports
        apt_install "${archive[@]}" qemu-system-{arm,common,data}/bookworm-backports
    )
}

# kernel 4k|16k|64k: prints a folder that holds `vmlinuz`.
kernel() {
    case $1 in
        # Linux 6.1, which has no guard regions.
        4k) cached kernel-4k fetch_kernel bookworm linux-image-cloud-arm64 ;;
        16k) cached kernel-16k fetch_kernel trixie-backports linux-image-arm64-16k ;;
        # Debian packages no such kernel.
        64k) cached kernel-64k build_kernel "$(grep ^CONFIG_ .ci/lib/kernel-64k.config)" ;;
        *) die "a guest's pages are 4k, 16k or 64k, not '$1'" ;;
    esac
}

fetch_kernel() {
    local folder=$1 tree packages package
    tree=$(mktemp -d -p "$scratch")
    open_archive arm64 "$2"
    packages=$(depends "$3")
    # Newer kernels have the image in a package of its own, apart from the modules.
    package=$(grep -m1 '^linux-binary-[0-9]' <<<"$packages" || grep -m1 '^linux-image-[0-9]' <<<"$packages")
    unpack "$tree" "$package"
    mkdir "$folder"
    find "$tree" -type f -name 'vmlinuz*' -exec cp {} "$folder/vmlinuz" \;
    [[ -s $folder/vmlinuz ]] || die "$package holds no kernel"
}

# build_kernel FOLDER OPTIONS: the smallest kernel from Debian's source that has those lines in its .config.
build_kernel() {
    local folder=$1 options=$2 tree make missing
    need flex bison bc xz:xz-utils
    tree=$(mktemp -d -p "$scratch")
    (open_archive amd64 bookworm && unpack "$tree" linux-source-6.1)
    tar -xf "$tree"/usr/src/linux-source-*.tar.xz -C "$tree" --strip-components=1
    make=(make --silent -C "$tree" --jobs="$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-)
    echo "$options" >"$tree/wanted"
    "${make[@]}" KCONFIG_ALLCONFIG=wanted allnoconfig
    # Kconfig silently drops an option whose dependencies are not met.
    if missing=$(grep -vxFf "$tree/.config" "$tree/wanted"); then die "the kernel would lack: $missing"; fi
    "${make[@]}" Image
    install -D "$tree/arch/arm64/boot/Image" "$folder/vmlinuz"
}

# Prints the root that all guests start from.
userland() {
    cached userland fetch_userland busybox-static strace gdb-minimal libc-bin
}

fetch_userland() {
    local folder=$1 packages
    shift
    open_archive arm64 bookworm
    packages=$(depends "$@")
    # shellcheck disable=SC2086 # A list of words.
    unpack "$folder" $packages
    # Where conda-forge's glibc looks for libraries.
    ln -s usr/lib/aarch64-linux-gnu "$folder/lib64"
    printf '%s\n' root:x:0:0::/tmp:/bin/sh nobody:x:65534:65534::/:/bin/sh >"$folder/etc/passwd"
    echo '127.0.0.1 localhost' >"$folder/etc/hosts"
}

# pack_guest INITRD STAGE GLIBC COMMAND…: a guest that runs COMMAND, with STAGE as /stage.
pack_guest() {
    local initrd=$1 stage=$2 glibc=$3 root=$scratch/root userland libc
    userland=$(userland)
    libc=$(libc "$glibc" aarch64)
    shift 3
    cp -a "$userland" "$root"
    cp --remove-destination "$libc"/* "$root/lib64/"
    cp -a "$stage" "$root/stage"
    cp .ci/lib/{init,run-tests} "$root"
    # Where programs look for musl, if the stage has brought one.
    ln -s /stage/ld-musl-aarch64.so.1 "$root/lib/"
    echo "${*@Q}" >"$root/command"
    (cd "$root" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$initrd"
    rm -rf "$root"
}

# boot KERNEL INITRD CPU FACTS: succeeds if the guest says that it has those FACTS and that it passed.
boot() {
    local log=$scratch/console
    # Hardening that no test depends on, and that is slow to emulate.
    local fast='mitigations=off nokaslr init_on_alloc=0 hardened_usercopy=off apparmor=0 cryptomgr.notests'
    limited qemu-system-aarch64 -M virt -cpu "$3" -smp 2 -m 2048 -nic none -display none -monitor none \
        -chardev "stdio,id=console,signal=off,logfile=$log" -serial chardev:console \
        -no-reboot -kernel "$1" -initrd "$2" \
        -append "console=ttyAMA0 quiet loglevel=1 oops=panic panic=-1 $fast" || return
    grep -q '^guest: exit status 0' "$log" || complain "the guest failed or crashed" || return
    grep -q "^guest: Linux .*, $4" "$log" || complain "the guest should have $4"
}
