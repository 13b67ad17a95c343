#!/usr/bin/env bash
# Usage: ports/windows.sh ARGUMENTS
# Runs `python.exe ARGUMENTS` with this clone's package, under Debian 12's Wine. See docs/platforms.md.
set -euo pipefail
DIR=${PORTS_DIR:-${TMPDIR:-/tmp}}/demitasse-windows
# shellcheck source=ports/setup.sh
source "$(dirname "$0")/setup.sh"

export WINEPREFIX=$DIR/prefix WINEDEBUG=-all
# Microsoft's C and C++ runtimes come with conda-forge's Python. Wine 8's own lack crealf, which NumPy calls, and crash
# PyTorch's profiler.
runtimes=ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,concrt140,vcomp140
export WINEDLLOVERRIDES="$runtimes=n,b;winedbg.exe=d;mscoree,mshtml="
export KMP_AFFINITY=disabled # Wine 8 lacks GetNumaNodeProcessorMaskEx, which Intel's OpenMP calls.
export LC_ALL=C.UTF-8        # Wine reads the names of files in this encoding. Python still gets code page 1252.

set_up() {
    need_debian wine wine64 binutils-mingw-w64-x86-64
    need_python win-64
    need_packages x86_64-pc-windows-msvc "$DIR/py/Lib/site-packages"
    # Wine 8 lacks VariantToString, which this module calls. `platform` does without it.
    rm -f "$DIR/py/DLLs/_wmi.pyd"
    # Wine 8 lacks CopyFile2. `shutil` does without it.
    echo "import _winapi; del _winapi.CopyFile2" >"$DIR/py/Lib/sitecustomize.py"
    wine winecfg -v win10
    # Wine 8 lacks bcryptprimitives.dll, which extensions written in Rust take random bytes from.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$DIR/prng.def"
    x86_64-w64-mingw32-ld --shared -e 0 -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" "$DIR/prng.def"
}
when_changed set_up

# Drive Z is the root folder.
export PYTHONPATH=Z:$ROOT/src PYTHONPYCACHEPREFIX=Z:$DIR/pyc NUMBA_CACHE_DIR=Z:$DIR/numba
export HF_HOME=Z:${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
if [ -n "${DEMITASSE_TEST_DATA:-}" ]; then
    DEMITASSE_TEST_DATA=Z:$(realpath "$DEMITASSE_TEST_DATA")
fi
# Through a pipe, as Python cannot open a Unix file as its standard output.
wine "$DIR/py/python.exe" "$@" </dev/null 2>&1 | cat
