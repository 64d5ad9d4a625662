# conda_unpack FOLDER PACKAGE…: packages from conda-forge, without their dependencies.
conda_unpack() (
    folder=$1
    shift
    have micromamba || die "$* must come from conda-forge: install micromamba and put it on PATH"
    lock conda
    # A sysroot asks for a host glibc as new as itself, which only matters to programs built on it.
    CONDA_OVERRIDE_GLIBC=2.99 micromamba create --quiet --yes --no-deps --root-prefix "$cache/conda" \
        --prefix "$folder" --override-channels --channel conda-forge "$@"
)
