#!/bin/sh
# PostgreSQL's programs, in bin of the folder $1: Debian's where they can be had, and else conda-forge's.
set -eu

debians() {
    find /usr/lib/postgresql -name initdb 2>/dev/null | sort | tail -n 1
}

# Root runs the server as another user, who could not read a copy in root's home.
if [ -z "$(debians)" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends postgresql
fi
if [ -n "$(debians)" ]; then
    mkdir -p "$1"
    ln -s "$(dirname "$(debians)")" "$1/bin"
else
    micromamba create --yes --quiet --prefix "$1" --channel conda-forge postgresql
fi
