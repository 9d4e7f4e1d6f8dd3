# shellcheck shell=bash
# Sourced by each script here: enters the repository and puts the installed tools on the PATH.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools=${MIDGE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/midge-tools}
programs=server/tests/interop
PATH=$tools/bin:$tools/python/bin:$tools/conda/bin:$PWD/$programs/javascript/node_modules/.bin:$PATH

step() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
}

fail() {
  echo "$0: $1" >&2
  exit 1
}
