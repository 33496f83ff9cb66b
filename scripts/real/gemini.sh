#!/bin/sh
# Gemini CLI, as node_modules/.bin/gemini in the folder $1.
set -eu

mkdir -p "$1"
npm install --prefix "$1" --no-audit --no-fund --loglevel error @google/gemini-cli@0.72.0
