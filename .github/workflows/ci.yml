name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests run the programs of the released manual, from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run
