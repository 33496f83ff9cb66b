#!/bin/sh
# The opencode agent, as node_modules/.bin/opencode in the folder $1.
set -eu

mkdir -p "$1"
npm install --prefix "$1" --no-audit --no-fund --loglevel error opencode-ai@1.19.5
