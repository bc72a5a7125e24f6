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

# Prints a Python expression over `metadata`, which is what `cargo metadata` says of the workspace.
from_cargo_metadata() {
    cargo metadata --no-deps --format-version 1 |
        python3 -c "import json, sys; metadata = json.load(sys.stdin); print($1)"
}

target_folder() {
    from_cargo_metadata 'metadata["target_directory"]'
}
