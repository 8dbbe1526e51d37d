name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  make:
    # The build needs 12 GB of memory, which this runner has only in a public repository.
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The image takes its C library from the distribution that builds it. podman needs the privileges.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    defaults:
      run:
        shell: bash -leo pipefail {0}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: kubernetes-client=1.34 kubernetes-helm=4 syft
      - name: Make the release's files
        env:
          MANUAL_URL: ${{ github.server_url }}/${{ github.repository }}/blob/${{ github.ref_name }}/docs
        run: |
          export PATH=$PATH:$CARGO_HOME/bin
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          apt-get update
          apt-get install --yes --no-install-recommends podman runc jq gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          rustup target add aarch64-unknown-linux-gnu
          cargo install --locked cargo-auditable
          packaging/release "$GITHUB_REF_NAME" "ghcr.io/${GITHUB_REPOSITORY,,}" target/release-files
      # Publishing is left to a person; see docs/releasing.md.
      - uses: actions/upload-artifact@v4
        with:
          name: peerkeeper-${{ github.ref_name }}
          path: target/release-files
