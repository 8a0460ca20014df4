name: ci

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # new releases of the SDKs come without a commit here

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        command: [.ci/run, make test-slow]
    steps:
      - uses: actions/checkout@v4
      - uses: docker://rhysd/actionlint:1.7.12
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Ubuntu keeps user namespaces, which the sandbox and the tests of partitions need, from ordinary users.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo apt-get update -qq && sudo apt-get install -qq bubblewrap
      - run: ${{ matrix.command }}

  versions:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install .
      - id: list
        run: |
          matrix=$(commonadk env matrix)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  conformance:
    needs: versions
    name: ${{ matrix.runtime }} ${{ matrix.version }} (${{ matrix.kind }})
    runs-on: ubuntu-latest
    timeout-minutes: 20
    # A release that breaks an adapter is news, and no fault of the commit under test.
    continue-on-error: ${{ matrix.kind == 'newest' && github.event_name != 'schedule' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.versions.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: actions/cache@v4
        with:
          path: ~/.cache/commonadk
          key: ${{ matrix.cache_key }}
      - run: commonadk conformance "$RUNTIME" --pin "$PIN" --junit conformance.xml
        env:
          RUNTIME: ${{ matrix.runtime }}
          PIN: ${{ matrix.pin }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: conformance-${{ matrix.runtime }}-${{ matrix.version }}
          path: conformance.xml
