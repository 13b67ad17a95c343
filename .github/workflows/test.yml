name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    # Debian's Chromium is a plain package, where Ubuntu's is a snap.
    container: python:3.14-bookworm
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
      - run: .ci/run

  # These two run the quick tests. Those of Triton, of OpenCL and of the web page skip where their programs are absent.
  windows:
    runs-on: windows-latest
    timeout-minutes: 60
    env:
      OMP_WAIT_POLICY: PASSIVE
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install -c constraints.txt -e ".[test]"
      - name: Run the quick tests, with MSVC on the path for torch.compile
        shell: cmd
        run: |
          for /f "delims=" %%i in ('vswhere -latest -property installationPath') do call "%%i\VC\Auxiliary\Build\vcvars64.bat"
          python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not slow"

  macos:
    runs-on: macos-latest
    timeout-minutes: 60
    env:
      OMP_WAIT_POLICY: PASSIVE
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install -c constraints.txt -e ".[test]"
      # Two processes, as this runner has 7 GB of memory.
      - run: python -m pytest -q -n 2 --dist worksteal -m "not slow"
