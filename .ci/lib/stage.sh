# A stage is a copy of what the tests need, laid out as tests/support/files.rs expects.

# What it takes to build, stage and run the tests, apart from the `host_tools::` ones.
need_test_tools() {
    need cc:gcc g++ libc6-dev make jq patchelf readelf:binutils strace gdb libjemalloc2
}

# stage FOLDER: copies there the files that `artifacts` lists on standard input.
stage() {
    local kind name file
    mkdir -p "$1"/{deps,examples}
    while read -r kind name file; do
        case $kind/$name in
            # These give the same answer on any machine.
            test/api | test/loom | test/structure) ;;
            test/*) cp "$file" "$1/deps" ;;
            example/*) cp "$file" "$1/examples" ;;
            bin/*) cp "$file" "$1" ;;
        esac
    done
}

# stage_suite FOLDER CC [CARGO-ARGUMENT…]: builds and stages the whole suite.
stage_suite() {
    local folder=$1 cc=$2 cxx=${2/%gcc/g++}
    [[ $cc != cc ]] || cxx=g++
    shift 2
    artifacts test --no-run "$@" | stage "$folder"
    make --silent -C tests/fixtures OUT="$folder/fixtures" CC="$cc"
    make --silent -C tests/standin/programs OUT="$folder/fixtures" CC="$cc" CXX="$cxx"
    # Its own target folder, since `use_rust` can vouch only for the main package's builds.
    (cd examples/no-libc && artifacts build --release --target-dir target "$@") | stage "$folder"
}

# write_skips FOLDER CONFIGURATION: gives a stage its lines of .ci/skips.
write_skips() {
    local pattern filter reason
    while read -r pattern filter reason; do
        # shellcheck disable=SC2053 # The pattern is meant as a glob.
        if [[ $2 == $pattern ]]; then echo "$filter $reason"; fi
    done <.ci/skips >"$1/skips"
}
