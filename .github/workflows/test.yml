name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # tests/samples runs the code of an earlier release.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m venv .venv  # Else .ci/run takes the system's Python.
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run every check, as root for the network namespaces
        run: sudo env "PATH=$PATH" .ci/run

  others:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt --editable ".[test]"
      - run: python -m mypy
      # The other tests use Linux's programs and namespaces.
      - run: python -m pytest -q tests/platforms
