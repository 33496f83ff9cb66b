#!/bin/sh
# Chromium or Chrome, as bin/chromium in the folder $1: the one on PATH, or else Debian's.
set -eu

find_browser() {
    command -v chromium || command -v chromium-browser || command -v google-chrome
}

if ! find_browser >/dev/null && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends chromium
fi
if ! browser=$(find_browser); then
    echo "Pages are tested in Chromium or Chrome, and neither is on PATH." >&2
    echo "Install one (\`sudo apt-get install chromium\`), then run this again." >&2
    exit 1
fi
mkdir -p "$1/bin"
ln -s "$browser" "$1/bin/chromium"
