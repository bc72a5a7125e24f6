# shellcheck shell=bash
# The other scripts source this file. It changes to the top of the checkout, sets the folder for
# installed tools, and defines the functions that they share.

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

# require PROGRAM HINT: fails with the hint unless the program is on PATH.
require() {
    command -v "$1" >/dev/null || fail "$1 is not on PATH"$'\n'"hint: $2"
}

require_build_tools() {
    local compiler="${CC:-cc}"
    require cargo "install Rust 1.95 or later, for example with rustup"
    require "${compiler%% *}" "install a C compiler, such as gcc"
    require python3 "install Python 3.9 or later"
}

# Runs a cargo command on all packages with all features. Any other selection would give some
# dependencies other features, and cargo would compile them a second time.
cargo_on_workspace() {
    cargo "$1" --locked --workspace --all-features "${@:2}"
}

timings=()

# timed NAME COMMAND...: runs the command, prints how long it took, and adds that to `timings`.
timed() {
    local start=$SECONDS seconds
    say "$1"
    "${@:2}"
    seconds=$((SECONDS - start))
    timings+=("$1: $((seconds / 60)) min $((seconds % 60)) s")
    say "${timings[-1]}"
}

# Prints the value of a Python expression, in which `metadata` is the output of `cargo metadata`.
from_cargo_metadata() {
    cargo metadata --no-deps --format-version 1 |
        python3 -c "import json, sys; metadata = json.load(sys.stdin); print($1)"
}

target_folder() {
    from_cargo_metadata 'metadata["target_directory"]'
}
