name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    name: Lint and every test
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:12
      # The tests make namespaces and overlay mounts, and an overlay cannot be put on the container's own.
      options: --privileged --init --tmpfs /tmp:exec
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git python3-venv
      - uses: actions/checkout@v5
      - run: .ci/run

  # The rest of the suite needs a POSIX shell, bubblewrap or Debian's cron.
  portable:
    name: Portable tests on ${{ matrix.os }}, Python ${{ matrix.python }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable ".[dev]"
      - run: python -m pytest --noconftest tests/portable
      - if: runner.os == 'macOS'
        run: python -m pytest tests/scheduler/test_schedule.py tests/scheduler/test_time.py

  smoke:
    name: Real ${{ matrix.backend }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, backend: crontab }
          - { os: ubuntu-latest, backend: systemd }
          - { os: macos-latest, backend: launchd }
          - { os: windows-latest, backend: schtasks }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install .
      - if: matrix.backend == 'crontab'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq cron
          sudo systemctl start cron
      - if: matrix.backend == 'systemd'
        run: |
          sudo loginctl enable-linger "$USER"
          sudo systemctl start "user@$(id -u).service"
          echo "XDG_RUNTIME_DIR=/run/user/$(id -u)" >> "$GITHUB_ENV"
      - run: python .github/smoke.py ${{ matrix.backend }}
