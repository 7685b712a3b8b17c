name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    # .ci/run takes Chromium, HAProxy and BIND from Debian. The tests mount a small disk in a
    # namespace of their own, and need an init to reap what they kill.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --shm-size=1g
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  # The integration tests need Linux. This shows that the binary builds and does its main job.
  macos:
    runs-on: macos-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95
      - run: cargo build --locked
      - run: packaging/smoke-test target/debug/tfsync
