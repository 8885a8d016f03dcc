#!/usr/bin/env bash
# Lists this host's chips, and checks that JAX sees as many devices in the pod as the argument says.
set -eu

dev=${ONEPOD_HOST_ROOT:-}/dev  # an emulated host has a /dev of its own
ls "$dev"/accel* 2>/dev/null || ls "$dev"/vfio/[0-9]*

python - "$1" <<'PYTHON'
import sys

import jax

jax.distributed.initialize()
found, wanted = jax.device_count(), int(sys.argv[1])
print(f"{found} devices on {jax.process_count()} hosts")
assert found == wanted, f"expected {wanted} devices"
PYTHON
