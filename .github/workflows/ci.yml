# The scripts of .ci/run, side by side. They need Debian 12, so they run in a container.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  scripts:
    name: ${{ matrix.check }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1-bookworm
      # The tests trace, make namespaces and cgroups, and read the kernel's events.
      options: --privileged --init
    strategy:
      fail-fast: false
      matrix:
        check:
          - cargo test
          - .ci/lint
          - .ci/stress
          - .ci/posix
          - .ci/glibc
          - .ci/fallback
          - .ci/hosts
          - .ci/aarch64
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - uses: actions/cache@v4
        with:
          path: ~/.cache/rawthread-ci
          key: ${{ matrix.check }}-${{ hashFiles('.ci/lib/*', 'Cargo.lock') }}
      - run: rustup component add clippy rustfmt
      # Each script gets its own tools.
      - if: matrix.check == 'cargo test'
        run: .ci/fetch
      - run: ${{ matrix.check }}

  arm64:
    name: cargo test on arm64
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes strace gdb default-jdk-headless elfutils libc6-dbg libjemalloc2
      - run: rustup update stable
      # As a contributor runs it: a test that needs root, or a tool that is not here, is skipped.
      - run: env --unset=CI cargo test --locked
