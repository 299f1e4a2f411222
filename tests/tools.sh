#!/usr/bin/env bash
# Prints the bin folder of a conda-forge environment with the named packages, installing it if need
# be.
# Usage: tests/tools.sh NAME PACKAGE...
set -euo pipefail
prefix=${PORTICO_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/portico}/$1
shift
if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]]; then
  installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "This needs micromamba, mamba or conda: https://mamba.readthedocs.io" >&2
    exit 1
  }
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" \
    --override-channels --channel conda-forge "$@" >&2
  echo "$*" >"$prefix/.packages"
fi
echo "$prefix/bin"
