#!/bin/sh
# The official MCP conformance suite and the Node 22 that it needs, in node_modules/.bin of the folder $1.
set -eu

mkdir -p "$1"
npm install --prefix "$1" --no-audit --no-fund --loglevel error node@22.24.0 @modelcontextprotocol/conformance@0.1.16
