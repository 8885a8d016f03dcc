#!/bin/sh
# The whole life of a pod. With --emulate it is free; without, it runs on Google Cloud and bills.
set -eu
cd "$(dirname "$0")"
flags="$*"
show() {
    echo
    echo "\$ onepod $flags $*"
    # shellcheck disable=SC2086
    onepod $flags "$@"
}

trap 'show down --yes' EXIT
trap 'exit 130' INT TERM
show up
show run -- python train.py
show pull weights.npz .
