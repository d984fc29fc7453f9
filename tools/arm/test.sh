#!/usr/bin/env bash
# Tests the Arm kernels on an x86 Debian machine, under emulation. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/arm/build.sh

# The Neoverse N1 has the dot product instruction, and the Cortex-A72 does not.
check() {
  local cpu=$1 kernels=$2
  shift 2
  echo "== $kernels kernels on $cpu"
  QEMU_CPU=$cpu "$ARM/python" tools/arm/speak.py "$kernels"
  QEMU_CPU=$cpu "$ARM/python" -m pytest -q -p no:cacheprovider tests/backends/test_ops.py \
    tests/backends/test_cpu*.py -k "$kernels" "$@"
}

require_tools
[ -e "$ARM/python" ] || unpack_python
[ "$ARM/wheels.txt" -nt pyproject.toml ] || unpack_wheels
build_package
check neoverse-n1 neon "$@"
check cortex-a72 portable "$@"
