# Builds the wheels, installs each into an empty environment and runs the demo. A tag also makes a draft release.
# This workflow has never been run: docs/install.md says what has.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: x86_64 }
          - { runner: ubuntu-24.04-arm, arch: aarch64 }
    runs-on: ${{ matrix.runner }}
    container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: make wheel PYTHON=/opt/python/cp311-cp311/bin/python
      - run: .venv/bin/python -m benchmarks.wheel dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: dist/*.whl

  vulkan:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y glslc libvulkan-dev spirv-headers
      - run: make wheel BACKEND=vulkan
      # The runner has no GPU, so this shows only that the wheel works without one.
      - run: .venv/bin/python -m benchmarks.wheel dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: linux-vulkan
          path: dist/*.whl

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make wheel
      - run: .venv/bin/python -m benchmarks.wheel dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: dist/*.whl

  draft:
    if: github.ref_type == 'tag'
    needs: [linux, vulkan, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --draft --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
