# A tag such as v0.2.0 becomes a draft release, with all that packaging/build makes for amd64 and arm64.
name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # The compiler and the C library go into the binary, so whoever checks a release needs these same ones.
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - run: tests/install-packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user rpm
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: packaging/build amd64 arm64
        env:
          PACKAGER: ${{ vars.PACKAGER }}
      - name: Both binaries run, and are of the tag's version and commit
        run: |
          wanted="keelson ${GITHUB_REF_NAME#v} ($(git rev-parse HEAD | cut -c 1-12))"
          test "$(dist/keelson-linux-amd64 --version)" = "$wanted"
          test "$(qemu-aarch64 dist/keelson-linux-arm64 --version)" = "$wanted"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: sha256sum --check SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag -- *
        env:
          GH_TOKEN: ${{ github.token }}
