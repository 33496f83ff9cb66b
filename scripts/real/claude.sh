#!/bin/sh
# Claude Code with its ACP adapter, as node_modules/.bin/claude-agent-acp in the folder $1.
# The adapter needs Node 22, so put node/bin of that folder first on its PATH.
set -eu

if ! command -v micromamba >/dev/null; then
    echo "Node 22 comes from conda-forge, and micromamba is not on PATH." >&2
    echo "Install it (\`brew install micromamba\`, or see the Mamba manual), then run this again." >&2
    exit 1
fi
mkdir -p "$1"
micromamba create --yes --quiet --prefix "$1/node" --channel conda-forge nodejs=22
PATH=$1/node/bin:$PATH npm install --prefix "$1" --no-audit --no-fund --loglevel error \
    @agentclientprotocol/claude-agent-acp@0.101.0
