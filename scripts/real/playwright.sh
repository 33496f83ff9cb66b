#!/bin/sh
# Playwright's library, which brings no browser, under node_modules in the folder $1.
set -eu

mkdir -p "$1"
npm install --prefix "$1" --no-audit --no-fund --loglevel error playwright-core@1.66.1
