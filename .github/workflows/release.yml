# Builds every package. For a version tag it attaches them to a draft release, which a maintainer publishes.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  daemon:
    strategy:
      matrix:
        # Built against the old glibc of these containers, the binary runs on any later one.
        include:
          - { runner: ubuntu-24.04, container: quay.io/pypa/manylinux_2_28_x86_64 }
          - { runner: ubuntu-24.04-arm, container: quay.io/pypa/manylinux_2_28_aarch64 }
          - { runner: macos-15 }
          - { runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Use the container's Python
        if: matrix.container
        run: echo /opt/python/cp312-cp312/bin >>"$GITHUB_PATH"
      - name: Install libclang, which pg_query is built with
        if: matrix.container
        run: dnf install --assumeyes clang-devel
      - uses: dtolnay/rust-toolchain@stable
      - run: scripts/dist daemon
      - uses: actions/upload-artifact@v4
        with:
          name: daemon-${{ matrix.runner }}
          path: dist/

  readers:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: scripts/dist python node
      - uses: actions/upload-artifact@v4
        with:
          name: readers
          path: dist/

  image:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and save it for docker load
        run: |
          docker build --file deploy/Dockerfile --tag walcache .
          version=$(docker run --rm walcache --version)
          version=${version#walcache }
          docker tag walcache "walcache:$version"
          mkdir dist
          docker save "walcache:$version" | gzip >"dist/walcache-$version-image-$(uname -m).tar.gz"
        shell: bash
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.runner }}
          path: dist/

  draft:
    if: github.ref_type == 'tag'
    needs: [daemon, readers, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Check that the tag is the version that was built
        run: test -f "walcache-${GITHUB_REF_NAME#v}-x86_64-unknown-linux-gnu.tar.gz"
      - run: sha256sum walcache* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$GITHUB_REF_NAME" ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
