# musl, and what Rust needs to build for it.

# No package of 1.2.4 is to be had.
musl_releases=(1.2.3 1.2.5 1.2.6)
oldest_musl=${musl_releases[0]}

# musl VERSION x86_64|aarch64: prints a folder with that musl's `include` and `lib`.
musl() {
    local from
    case $1 in
        1.2.3) from=bookworm ;;
        1.2.5) from=trixie ;;
        1.2.6) from=forky ;;
        *) die "no source of musl $1 is listed in .ci/lib/musl.sh" ;;
    esac
    cached "musl-$1-$2" fetch_musl "$1" "$2" "$from"
}

fetch_musl() {
    local folder=$1 version=$2 cpu=$3 from=$4 debian=arm64 tree
    if [[ $cpu == x86_64 ]]; then debian=amd64; fi
    tree=$(mktemp -d -p "$scratch")
    (open_archive "$debian" "$from" && unpack "$tree" musl musl-dev)
    mkdir "$folder"
    mv "$tree/usr/include/$cpu-linux-musl" "$folder/include"
    mv "$tree/usr/lib/$cpu-linux-musl" "$folder/lib"
    grep -qaF "$version" "$folder/lib/libc.so" || die "$from no longer has musl $version: update .ci/lib/musl.sh"
}

# musl_cc VERSION CPU INTERPRETER: prints a C compiler that builds and links against that musl alone.
musl_cc() {
    local musl unwinder folder
    musl=$(musl "$1" "$2")
    unwinder=$(musl_unwinder "$2")
    folder=$(cached "musl-cc-$1-$2" write_musl_cc "$2-linux-gnu-gcc" "$musl" "$unwinder" "$3")
    echo "$folder/cc"
}

# musl's own wrapper for gcc cannot link a static PIE, which is what Rust makes.
write_musl_cc() {
    local folder=$1 gcc=$2 musl=$3 unwinder=$4 interpreter=$5 name
    mkdir "$folder"
    # The names by which Rust and gcc ask for an unwinder. gcc's own needs glibc.
    for name in unwind gcc_s gcc_eh; do cp "$unwinder" "$folder/lib$name.a"; done
    cat >"$folder/cc" <<END
#!/bin/sh
case " \$* " in *' -static '* | *' -static-pie '*) ;; *) set -- "\$@" -Wl,--dynamic-linker='$interpreter' ;; esac
exec $gcc -nostdinc -isystem '$musl/include' -iwithprefix include -B'$musl/lib' -L'$musl/lib' -L'$folder' "\$@"
END
    chmod +x "$folder/cc"
}

# installed_std CPU: prints the folder of the toolchain's own std for musl, if rustup has added one.
installed_std() {
    local folder
    folder=$(rustc --print target-libdir --target "$1-unknown-linux-musl")
    [[ -e $folder/self-contained/libunwind.a ]] && echo "$folder"
}

# musl_sysroot CPU: prints a Rust sysroot with std for musl. One serves every release and both ways of linking.
musl_sysroot() {
    local source
    if installed_std "$1" >/dev/null; then
        rustc --print sysroot
    else
        source=$(rust_source)
        cached "musl-std-$1" build_std "$source" "$1-unknown-linux-musl" "$(rustc --version)"
    fi
}

# musl_unwinder CPU: prints LLVM's libunwind.a, the unwinder that Rust ships for musl.
musl_unwinder() {
    local folder source musl
    if folder=$(installed_std "$1"); then
        folder+=/self-contained
    else
        source=$(rust_source)
        musl=$(musl "$oldest_musl" "$1")
        folder=$(cached "musl-unwinder-$1" build_unwinder "$source" "$1" "$musl")
    fi
    echo "$folder/libunwind.a"
}

# Prints the source of the standard library that goes with `rustc`.
rust_source() {
    local root version
    root=$(rustc --print sysroot)
    if [[ ! -d $root/lib/rustlib/src/rust ]]; then
        read -r _ version _ < <(rustc --version)
        root=$(cached "rust-src-$version" conda_unpack "rust-src==$version")
    fi
    echo "$root/lib/rustlib/src/rust"
}

# The `sysroot` package, with the flags that Rust's own build gives it.
build_std() {
    local folder=$1/lib/rustlib/$3/lib source=$2 target=$3 build
    build=$(mktemp -d -p "$scratch")
    env -u CARGO_BUILD_BUILD_DIR RUSTC_BOOTSTRAP=1 \
        RUSTFLAGS='-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cforce-frame-pointers=yes' \
        cargo build --quiet --locked --release --target "$target" --target-dir "$build" \
        --manifest-path "$source/library/sysroot/Cargo.toml" --features backtrace,panic-unwind
    mkdir -p "$folder"
    cp "$build/$target"/release/deps/*.rlib "$folder"
}

build_unwinder() {
    local folder=$1 source=$2/src/llvm-project/libunwind cpu=$3 musl=$4 package=g++ file
    if [[ $cpu == aarch64 ]]; then package=g++-aarch64-linux-gnu; fi
    need "$cpu-linux-gnu-g++:$package"
    mkdir "$folder"
    for file in libunwind.cpp UnwindLevel1.c UnwindLevel1-gcc-ext.c UnwindRegistersRestore.S UnwindRegistersSave.S; do
        # -w: the flags for C++ mean nothing to the other files.
        "$cpu-linux-gnu-gcc" -w -O2 -fPIC -fno-exceptions -fno-rtti -fasynchronous-unwind-tables \
            -DNDEBUG -D_LIBUNWIND_IS_NATIVE_ONLY -D_LIBUNWIND_HIDE_SYMBOLS -fvisibility=hidden \
            -nostdinc -I"$source/include" -isystem "$musl/include" -iwithprefix include \
            -c "$source/src/$file" -o "$folder/$file.o"
    done
    "$cpu-linux-gnu-ar" rcs "$folder/libunwind.a" "$folder"/*.o
}
