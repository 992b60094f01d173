# For a tag such as v0.2.0, builds the program and the Python wheel for each system and attaches them to a draft release.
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
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, glibc: '2.28' }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, glibc: '2.28' }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      CARGO_PROFILE_RELEASE_LTO: thin
      GLIBC: ${{ matrix.glibc }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build the program and the wheel
        run: |
          rustup update stable --no-self-update
          python -m pip install "maturin[zig]>=1.9.4,<2" cargo-zigbuild
          if [[ -n $GLIBC ]]; then
            # Zig links against that version of glibc, so that both also run on older distributions.
            cargo zigbuild --locked --release --bin nunatak --target "$TARGET.$GLIBC"
            maturin build --release --out dist --target "$TARGET" --zig --compatibility "manylinux_${GLIBC/./_}"
          else
            cargo build --locked --release --bin nunatak --target "$TARGET"
            maturin build --release --out dist --target "$TARGET"
          fi
          program=nunatak
          if [[ $RUNNER_OS == Windows ]]; then program=nunatak.exe; fi
          cp LICENSE "target/$TARGET/release/"
          tar -czf "dist/nunatak-$TARGET.tar.gz" -C "target/$TARGET/release" "$program" LICENSE
      - name: Try both
        run: |
          python -m pip install dist/*.whl
          "target/$TARGET/release/nunatak" "$RUNNER_TEMP/lake" -c "CREATE TABLE t AS SELECT 1 AS id"
          python -c "import nunatak, sys; assert nunatak.connect(sys.argv[1]).sql('FROM t').fetchall() == [(1,)]" "$RUNNER_TEMP/lake"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/*

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Make a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum nunatak-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." nunatak-* SHA256SUMS
