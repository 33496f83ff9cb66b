#!/bin/sh
# llama.cpp's server, as bin/llama-server in the folder $1.
set -eu

if ! command -v micromamba >/dev/null; then
    echo "llama.cpp comes from conda-forge, and micromamba is not on PATH." >&2
    echo "Install it (\`brew install micromamba\`, or see the Mamba manual), then run this again." >&2
    exit 1
fi
micromamba create --yes --quiet --prefix "$1" --channel conda-forge 'llama.cpp=9222=cpu*'
