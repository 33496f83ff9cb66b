#!/bin/sh
# The MCP filesystem server and the official MCP SDK, under node_modules in the folder $1.
set -eu

mkdir -p "$1"
npm install --prefix "$1" --no-audit --no-fund --loglevel error @modelcontextprotocol/server-filesystem@2026.8.31 @modelcontextprotocol/sdk@1.32.3
