name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: cargo test --locked --no-fail-fast

  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$PWD"
      # `schema` needs files that are not in the repository, and `faults` a privileged container.
      - run: find .ci/checks -type f ! -name schema ! -name faults -printf '%f\n' | sort | xargs .ci/run

  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: packaging/build
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/packages
          if-no-files-found: error

  install:
    needs: packages
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: actions/download-artifact@v5
        with:
          name: packages
          path: target/packages
      - run: npm ci --ignore-scripts --no-audit --no-fund
        working-directory: tests/interop
      - run: PACKAGES=target/packages .ci/checks/packages

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag standpipe .
      - name: Run the README's example in the image
        run: |
          docker run --detach --name example standpipe \
            serve -- npx -y @modelcontextprotocol/server-everything
          trap 'docker logs example' EXIT
          timeout 120 sh -c 'until docker exec example standpipe call echo message=hello \
            --url http://127.0.0.1:8808/mcp; do sleep 1; done'
          docker stop example
          test "$(docker wait example)" = 0
