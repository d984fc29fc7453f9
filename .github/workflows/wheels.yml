# Builds and tests the wheels and the sdist, and keeps them as artifacts. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [".github/**", CMakeLists.txt, "native/**", pyproject.toml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - name: Check out the tests' data with its own line ends
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel==4.4.*"
      - name: Build each wheel, and speak, narrate and serve with it
        run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error
      - name: Run the tests on the wheel for this Python
        shell: bash
        env:
          PYTHONUTF8: "1"
        run: |
          python -m pip download --no-index --no-deps --find-links dist --dest chosen sonant
          wheels=(chosen/*.whl)
          python -m pip install "${wheels[0]}[dev]"
          python -m pytest

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install build
      - run: python -m build --sdist
      - name: Install the sdist and speak, narrate and serve with it
        run: |
          python -m pip install dist/*.tar.gz
          python .github/smoke.py
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error
