name: CI

on:
  push:
    branches: [main]
  pull_request:
  # New releases of Python and of the libraries can break it while nothing is pushed.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    # Ubuntu has Chromium only as a snap. The tests make namespaces and mounts, which needs the privilege.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
        env:
          PROPERTY_SEED: random

  python-only:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt --editable ".[dev,postgres]"
      - run: python -m pytest -m "not slow and not interop" --numprocesses auto --dist worksteal
