name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ghcr.io
  HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}

defaults:
  run:
    shell: bash

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  names:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .ci/release check-tag "$GITHUB_REF_NAME"
      - id: names
        run: echo "image=$REGISTRY/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"

  binary:
    needs: [ci, names]
    strategy:
      matrix:
        include:
          - {os: linux, arch: amd64, target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
          - {os: linux, arch: arm64, target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
          - {os: darwin, arch: amd64, target: x86_64-apple-darwin, runner: macos-15-intel}
          - {os: darwin, arch: arm64, target: aarch64-apple-darwin, runner: macos-15}
          - {os: windows, arch: amd64, target: x86_64-pc-windows-msvc, runner: windows-2025}
    runs-on: ${{ matrix.runner }}
    # As in CI. Debian 12's glibc is older than the runner's, so more hosts can run the binary.
    container: ${{ matrix.os == 'linux' && 'rust:1.95-bookworm' || '' }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update --target ${{ matrix.target }}
      - run: .ci/release binary ${{ matrix.target }} ${{ matrix.os }} ${{ matrix.arch }}
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.os }}-${{ matrix.arch }}
          path: target/dist/*.tar.gz
          if-no-files-found: error

  image:
    needs: [ci, names]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: docker/login-action@v4
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - run: .ci/release image ${{ matrix.arch }}

  publish:
    needs: [names, binary, image]
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: binary-*
          path: target/dist
          merge-multiple: true
      - uses: azure/setup-helm@v5
      - uses: anchore/sbom-action/download-syft@v0
      # This installs cosign 3, whose bundles are in Sigstore's own format. The action has no moving tag for v4.
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: docker/login-action@v4
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - run: .ci/release assemble
      - id: push
        run: .ci/release push
      - name: Provenance of the image
        uses: actions/attest-build-provenance@v4
        with:
          subject-name: ${{ steps.push.outputs.image }}
          subject-digest: ${{ steps.push.outputs.image-digest }}
          push-to-registry: true
      - name: Provenance of the chart
        uses: actions/attest-build-provenance@v4
        with:
          subject-name: ${{ steps.push.outputs.chart }}
          subject-digest: ${{ steps.push.outputs.chart-digest }}
          push-to-registry: true
      - name: Provenance of the files
        uses: actions/attest-build-provenance@v4
        with:
          subject-checksums: target/dist/SHA256SUMS
      - run: .ci/release publish
        env:
          GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}
