# Rust toolchains, and builds that reuse the dependencies of `cargo test`.

arm64=aarch64-unknown-linux-gnu
# A flag that spares another target's build the heaviest dev-dependencies: see Cargo.toml.
cross_tests=--cfg=cross_tests
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
[[ $rust_version == *.*.* ]] || rust_version+=.0

# Prints the folder of the toolchain that `rust-version` names, with clippy and std for aarch64.
oldest_rust() {
    cached "rust-$rust_version" fetch_rust "$rust_version"
}

fetch_rust() {
    local folder=$1 version=$2 sysroot
    if have rustup && rustup toolchain install "$version" --no-self-update --profile minimal \
        --component clippy --target "$arm64" &>/dev/null; then
        sysroot=$(rustup run "$version" rustc --print sysroot)
        ln -s "$sysroot" "$folder"
    else
        conda_unpack "$folder" {rust,rust-std-x86_64-unknown-linux-gnu,"rust-std-$arm64"}"==$version"
    fi
}

# use_rust FOLDER: builds with that toolchain, in the cache, to the end of the current subshell.
use_rust() {
    local name
    name=target-$(digest "$1")
    export PATH=$1/bin:$PATH CARGO_TARGET_DIR=$cache/$name CARGO_INCREMENTAL=0
    lock "$name"
    # Cargo goes by file times, so it could take another checkout's build for this one's.
    if [[ $(cat "$cache/$name.user" 2>/dev/null) != "$PWD" ]]; then
        cargo clean --quiet --package rawthread
        cargo clean --quiet --package rawthread --target "$arm64"
        echo "$PWD" >"$cache/$name.user"
    fi
}

# Builds for aarch64 with the oldest Rust, to the end of the current subshell.
use_aarch64_rust() {
    local toolchain
    toolchain=$(oldest_rust)
    RUSTC_WORKSPACE_WRAPPER=$(cached aarch64-compiler write_compiler "$toolchain")/rustc
    use_rust "$toolchain"
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export RUSTC_WORKSPACE_WRAPPER CLIPPY_ARGS=-Dwarnings RUSTFLAGS=$cross_tests
}

# Clippy stands in for the compiler here, so that the dependencies are built only once. The command
# is optimised, which takes less time than it saves under emulation.
write_compiler() {
    mkdir "$1"
    cat >"$1/rustc" <<END
#!/bin/sh
case "\$CARGO_BIN_NAME \$*" in rawthread\ *'--crate-type bin'*) set -- "\$@" -Copt-level=1 -Cdebug-assertions ;; esac
exec '$2/bin/clippy-driver' "\$@"
END
    chmod +x "$1/rustc"
}

# artifacts CARGO-ARGUMENT…: builds, and prints "KIND NAME FILE" for each program and example.
# KIND is test, bin or example.
artifacts() {
    cargo "$@" --locked --message-format=json-render-diagnostics | jq -r '
        select(.reason == "compiler-artifact" and (.executable or .target.kind == ["example"]))
        | [if .profile.test then "test" else .target.kind[0] end, .target.name, .executable // .filenames[0]]
        | join(" ")'
}

# variant 'RUSTC-FLAGS' CARGO-BUILD-ARGUMENT…: like `artifacts`, with flags for this package alone.
# RUSTFLAGS would rebuild every dependency, and `cargo rustc` would leave the library out.
variant() {
    local flags=$1 wrapper build_folder
    shift
    # Cargo keeps one build for each wrapper path.
    wrapper=$(cached rustc-wrapper write_wrapper "$flags")/rustc
    build_folder=$(cargo metadata --no-deps --format-version 1 | jq -r '.build_directory // .target_directory')
    # A target folder of its own, or the variant would replace the programs that `cargo test` runs.
    RUSTC_WORKSPACE_WRAPPER=$wrapper CARGO_BUILD_BUILD_DIR=$build_folder CARGO_INCREMENTAL=0 \
        artifacts build --target-dir "$scratch/variant" "$@"
}

write_wrapper() {
    mkdir "$1"
    # Cargo also probes the compiler through the wrapper, and applies the answers to every package.
    printf '#!/bin/sh\n[ -z "$CARGO_PRIMARY_PACKAGE" ] || exec "$@" %s\nexec "$@"\n' "$2" >"$1/rustc"
    chmod +x "$1/rustc"
}
