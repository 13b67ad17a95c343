#!/usr/bin/env bash
# Usage: ports/arm.sh ARGUMENTS
# Runs Arm Linux's `python ARGUMENTS` with this clone's package, under Debian 12's qemu-user. See docs/platforms.md.
set -euo pipefail
DIR=${PORTS_DIR:-${TMPDIR:-/tmp}}/demitasse-aarch64
# shellcheck source=ports/setup.sh
source "$(dirname "$0")/setup.sh"
SITE=$DIR/py/lib/python$VERSION/site-packages
LAUNCHER=$DIR/py/bin/python-in-qemu

# PyPI's PyTorch for Arm is a CUDA build. NVIDIA's libraries get stubs, whose functions return 35: "no driver".
write_cuda_stubs() (
    rm -rf "$DIR/stubs"
    mkdir "$DIR/stubs"
    cd "$DIR/stubs"
    users=("$SITE"/torch/lib/lib{torch,c10}*.so)
    aarch64-linux-gnu-readelf -W --dyn-syms "${users[@]}" | awk '$7 == "UND" {print $8}' |
        grep -E '^(cu[A-Z]|cusparse|nccl|nvshmem)|@(libcu|libnvrtc|NVSHMEM)' | sort -u >symbols
    aarch64-linux-gnu-readelf -d "${users[@]}" | grep -oE 'lib(cu|nccl|nv)[A-Za-z_]*\.so\.[0-9]+' | sort -u >libraries
    while read -r library; do
        version=${library/libnvshmem_host.so.3/NVSHMEM}
        # Symbols without a version go into every stub.
        awk -F@ -v v="$version" '$2 == v || NF == 1 {printf ".globl %s; .type %s, %%function; %s:\n", $1, $1, $1}
            END {print "mov x0, #35; ret"}' symbols | aarch64-linux-gnu-as -o stub.o
        echo "$version { global: *; };" >stub.map
        aarch64-linux-gnu-ld -shared -soname "$library" --version-script stub.map stub.o -o "$library"
    done <libraries
)

# qemu looks for a file in this folder first. The host's own /proc/cpuinfo would crash PyTorch.
write_system_root() {
    rm -rf "$DIR/system"
    mkdir -p "$DIR/system/proc"
    ln -s /usr/aarch64-linux-gnu/lib "$DIR/system/lib"
    for ((core = 0; core < $(nproc --all); core++)); do
        printf '%s\t: %s\n' processor $core Features "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimddp" \
            "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
        echo
    done >"$DIR/system/proc/cpuinfo"
}

# Python takes this script for `sys.executable`, so its subprocesses are emulated too.
write_launcher() {
    cat >"$LAUNCHER" <<END
#!/bin/sh
exec /usr/bin/qemu-aarch64-static -cpu neoverse-n1 -L "$DIR/system" -0 "$LAUNCHER" \\
    -E "LD_LIBRARY_PATH=$DIR/stubs:$DIR/py/lib" "$DIR/py/bin/python$VERSION" "\$@"
END
    chmod +x "$LAUNCHER"
}

set_up() {
    need_debian qemu-user-static libc6-arm64-cross binutils-aarch64-linux-gnu
    need_python linux-aarch64
    need_packages aarch64-manylinux_2_36 "$SITE"
    write_cuda_stubs
    write_system_root
    write_launcher
}
when_changed set_up

export PYTHONPATH=$ROOT/src PYTHONPYCACHEPREFIX=$DIR/pyc NUMBA_CACHE_DIR=$DIR/numba
exec "$LAUNCHER" "$@"
