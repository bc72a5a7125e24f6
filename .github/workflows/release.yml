# Builds the files of a release, and attaches them to the run. It has never run.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      STATIC_TARGET: ${{ matrix.arch }}-unknown-linux-musl
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust and musl
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$STATIC_TARGET"
          rustup default 1.95
          sudo apt-get update && sudo apt-get install --yes musl-tools
      - name: Build the wheel, and try it
        run: |
          scripts/build-wheel
          python3 -m venv "$RUNNER_TEMP/trial"
          "$RUNNER_TEMP/trial/bin/pip" install --no-index target/wheels/*.whl
          "$RUNNER_TEMP/trial/bin/ckptsync" save README.md "$RUNNER_TEMP/store"
          "$RUNNER_TEMP/trial/bin/python" -c 'import ckptsync, sys; ckptsync.Store(sys.argv[1]).newest().open().read()' "$RUNNER_TEMP/store"
      - name: Build the static binary, and try it
        run: |
          CC=musl-gcc cargo build --locked --release --package ckptsync-cli --target "$STATIC_TARGET"
          "target/$STATIC_TARGET/release/ckptsync" verify "$RUNNER_TEMP/store"
          mkdir dist
          cp target/wheels/*.whl dist
          tar --create --gzip --file "dist/ckptsync-$STATIC_TARGET.tar.gz" LICENSE-APACHE LICENSE-MIT \
            --directory "target/$STATIC_TARGET/release" ckptsync
      - uses: actions/upload-artifact@v4
        with:
          name: ckptsync-${{ matrix.arch }}
          path: dist
