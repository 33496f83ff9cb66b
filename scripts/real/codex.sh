#!/bin/sh
# Codex with its ACP adapter, as node_modules/.bin/codex-acp in the folder $1.
set -eu

mkdir -p "$1"
npm install --prefix "$1" --no-audit --no-fund --loglevel error @agentclientprotocol/codex-acp@2.13.0
