#!/bin/sh
# Temporal's command with its development server, as bin/temporal in the folder $1.
set -eu

if ! command -v micromamba >/dev/null; then
    echo "Temporal comes from conda-forge, and micromamba is not on PATH." >&2
    echo "Install it (\`brew install micromamba\`, or see the Mamba manual), then run this again." >&2
    exit 1
fi
micromamba create --yes --quiet --prefix "$1" --channel conda-forge temporalio-cli
