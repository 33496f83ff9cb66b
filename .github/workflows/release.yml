name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    # Each on its own kind of machine, since the binary writes its manual pages and completions.
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      CARGO_BUILD_TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$CARGO_BUILD_TARGET"
      - name: Install musl's C compiler
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo TARGET_CC=musl-gcc >>"$GITHUB_ENV"
      - run: scripts/package dist
      - name: Run a task from the tarball
        working-directory: ${{ runner.temp }}
        env:
          BASIS_TASKS_DATA_DIR: ${{ runner.temp }}/data
        run: |
          mkdir prefix work
          tar -xzf "$GITHUB_WORKSPACE"/dist/*.tar.gz --strip-components=1 -C prefix
          # cargo binstall looks for the crate's version in the tag.
          test "$(prefix/bin/basis-tasks --version)" = "basis-tasks ${GITHUB_REF_NAME#v}"
          test "$(prefix/bin/basis-tasks spawn --agent shell -C work --wait 'echo hello')" = hello
          prefix/bin/basis-tasks shutdown
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.target }}
          path: dist/
          if-no-files-found: error

  publish:
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum basis-tasks* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes basis-tasks* SHA256SUMS
