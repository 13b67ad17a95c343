# shellcheck shell=bash
# What windows.sh and arm.sh both do to install another platform's Python and packages in $DIR.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VERSION=$(cat "$ROOT/.python-version")
unset PYTHONDONTWRITEBYTECODE # The packages come without bytecode, which is slow to make again in each process.

# Usage: need_debian PACKAGE...
need_debian() {
    local as_root=()
    if dpkg-query -W -f '${Status}\n' "$@" 2>&1 | grep -qv 'ok installed'; then
        [ "$(id -u)" = 0 ] || as_root=(sudo)
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
    fi
}

# Usage: need_python CONDA_PLATFORM
need_python() {
    if ! compgen -G "$DIR/py/conda-meta/python-$VERSION.*.json" >/dev/null; then
        if ! command -v micromamba >/dev/null; then
            echo "micromamba is needed to install Python for $1: see docs/platforms.md" >&2
            exit 1
        fi
        rm -rf "$DIR/py" "$DIR/ready"
        micromamba create -y -q -p "$DIR/py" --override-channels -c conda-forge --platform "$1" "python=$VERSION"
    fi
}

# Usage: need_packages UV_PLATFORM SITE_PACKAGES
# With uv, as pip reads the requirements' markers for the machine that it runs on.
need_packages() {
    local uv=("$DIR/uv/bin/uv" -q pip)
    local target=(--python "$DIR/uv/bin/python" --python-platform "$1" --python-version "$VERSION" --only-binary :all:)
    if [ ! -x "${uv[0]}" ]; then
        "${PYTHON:-python3}" -m venv "$DIR/uv"
        "$DIR/uv/bin/pip" install -q uv
    fi
    # No GPU is emulated, so its gigabytes of libraries are left out.
    "${uv[@]}" compile "${target[@]}" "$ROOT/pyproject.toml" --extra test -c "$ROOT/constraints.txt" --no-annotate |
        grep -vE '^(nvidia-|cuda-|triton=)' >"$DIR/requirements.txt"
    "${uv[@]}" sync "${target[@]}" --target "$2" "$DIR/requirements.txt"
}

# Usage: when_changed FUNCTION
# Calls it on first use, and after a change to what the install is made from.
when_changed() {
    local digest
    digest=$(cat "$ROOT"/{pyproject.toml,constraints.txt,.python-version,ports/setup.sh} "$0" | sha256sum)
    if [ "$digest" != "$(cat "$DIR/ready" 2>/dev/null)" ]; then
        echo "Setting up $DIR" >&2
        mkdir -p "$DIR"
        "$1" >&2
        echo "$digest" >"$DIR/ready"
    fi
}
