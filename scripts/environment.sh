# shellcheck shell=bash
# Sourced by the other scripts: where the checkout and the installed tools are.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# integration-tests/src/tools.rs looks in the same place.
export CKPTSYNC_TOOLS="${CKPTSYNC_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ckptsync-tools}"

say() {
    echo "==> $*" >&2
}

fail() {
    echo "error: $*" >&2
    exit 1
}
