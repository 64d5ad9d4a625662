# Sets Cargo's environment for a host: a processor, a libc and a way to link it.
#
# The dependencies are built once for each Rust target. What tells hosts apart goes to this package
# alone, through a compiler wrapper.

# choose_host NAME: sets `cpu`, `libc`, `link`, `release`, and `host` to the name in full.
choose_host() {
    [[ $1 =~ ^((x86_64|aarch64)-)?(musl-static|musl-dynamic|glibc-static)(-([0-9.]+))?$ ]] ||
        die "no host is named '$1': try musl-static, musl-dynamic-1.2.6 or aarch64-glibc-static"
    local kind=${BASH_REMATCH[3]}
    cpu=${BASH_REMATCH[2]:-x86_64} libc=${kind%-*} link=${kind#*-} release=${BASH_REMATCH[5]}
    if [[ $libc == musl ]]; then : "${release:=1.2.5}"; else : "${release:=2.36}"; fi
    host=$cpu-$kind-$release
}

# The next two set these, and export the rest:
#
#   target         Rust's name for it
#   programs       the folder that holds `debug` and `release`
#   cc             the linker, which also compiles the fixtures
#   loader         the libc.so to run with, or nothing
#   static_flags   what makes a program static

use_musl() {
    local linked=$release name=$host interpreter=/lib/ld-musl-$cpu.so.1 sysroot
    target=$cpu-unknown-linux-musl static_flags=(-Ctarget-feature=+crt-static)
    # One dynamic build serves every release.
    if [[ $link == dynamic ]]; then linked=$oldest_musl name=${host%-*} static_flags=(); fi
    use_folder "$name"
    programs=$CARGO_TARGET_DIR/$target
    loader=$(musl "$release" "$cpu")/lib/libc.so
    if [[ $cpu == x86_64 ]]; then
        interpreter=$CARGO_TARGET_DIR/${interpreter##*/}
        install "$loader" "$interpreter"
    fi
    cc=$(musl_cc "$linked" "$cpu" "$interpreter")

    # Dynamic unless the wrapper says otherwise, or Cargo would refuse to build shared libraries.
    sysroot=$(musl_sysroot "$cpu")
    local flags="--sysroot=$sysroot -Ctarget-feature=-crt-static -Clink-self-contained=no"
    export CARGO_BUILD_TARGET=$target "$(target_variable RUSTFLAGS)=$flags ${RUSTFLAGS-}"
    export RUSTDOCFLAGS="$flags ${RUSTDOCFLAGS-}"
    # Cargo would take it in place of ours.
    unset RUSTFLAGS
    # For the C in dependencies, which no release of musl changes.
    local any_cc
    any_cc=$(musl_cc "$oldest_musl" "$cpu" "/lib/ld-musl-$cpu.so.1")
    export "CC_${target//-/_}=$any_cc" "AR_${target//-/_}=$cpu-linux-gnu-ar"
}

use_static_glibc() {
    local archives toolchain
    archives=$(static_libc "$release" "$cpu")
    target=$cpu-unknown-linux-gnu cc=$cpu-linux-gnu-gcc loader=
    static_flags=(-Ctarget-feature=+crt-static "-Clink-arg=-B$archives")
    if [[ $cpu == x86_64 ]]; then
        # With no --target, the dependencies are those of `cargo test`.
        use_folder "$host"
        programs=$CARGO_TARGET_DIR
    else
        # Here they are those of .ci/aarch64.
        toolchain=$(oldest_rust)
        use_rust "$toolchain"
        export CARGO_BUILD_TARGET=$target "$(target_variable LINKER)=$cc"
        programs=$CARGO_TARGET_DIR/$target
    fi
}

# use_folder NAME: gives the finished programs a folder of their own, locked through descriptor 9.
use_folder() {
    local metadata
    metadata=$(cargo metadata --no-deps --format-version 1)
    CARGO_BUILD_BUILD_DIR=$(jq -r '.build_directory // .target_directory' <<<"$metadata")
    CARGO_TARGET_DIR=$(jq -r .target_directory <<<"$metadata")/hosts/$1
    export CARGO_BUILD_BUILD_DIR CARGO_TARGET_DIR
    mkdir -p "$CARGO_TARGET_DIR"
    exec 9>"$CARGO_TARGET_DIR/host.lock"
    flock 9
}

# use_host_flags [COMPILER]: hands `cc` and `static_flags` to rustc and rustdoc.
use_host_flags() {
    local wrapper
    wrapper=$(cached host-wrapper write_host_wrapper "$cc" "${static_flags[*]}" "$1")
    # build.rs cannot see those flags.
    export RAWTHREAD_NO_STAND_IN=1
    export RUSTC_WORKSPACE_WRAPPER=$wrapper/rustc RUSTDOCFLAGS="${RUSTDOCFLAGS-} -Clinker=$cc ${static_flags[*]}"
}

write_host_wrapper() {
    local folder=$1 cc=$2 static=$3 compiler=$4
    mkdir "$folder"
    cat >"$folder/rustc" <<END
#!/bin/sh
# Cargo's probes of the compiler come here too.
[ -n "\$CARGO_PRIMARY_PACKAGE" ] || exec "\$@"
case " \$* " in
    *' build_script_build '*) exec "\$@" ;;
    *' cdylib '*) exec $compiler "\$@" -Clinker='$cc' ;;
    *) exec $compiler "\$@" -Clinker='$cc' $static ;;
esac
END
    chmod +x "$folder/rustc"
}

# target_variable KEY: the variable in which Cargo looks for that setting of `target`.
target_variable() {
    local name=${target//-/_}
    echo "CARGO_TARGET_${name^^}_$1"
}
