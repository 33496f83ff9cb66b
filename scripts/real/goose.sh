#!/bin/sh
# The goose agent, under node_modules/@aaif in the folder $1.
set -eu

mkdir -p "$1"
npm install --prefix "$1" --no-audit --no-fund --loglevel error @aaif/goose-acp@1.50.0
