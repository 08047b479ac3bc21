name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's packages. `--init` reaps the processes that the tests orphan.
    # The image has no micromamba, so `make test-newest` runs the newest packages on its Python.
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 1g
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests build the last release from its commit.
      - name: Let git read the checkout
        run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - name: make lint docs test test-extra test-floors test-newest
        run: .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: manual
          path: build/site
