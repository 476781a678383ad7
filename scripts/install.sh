#!/bin/sh
# Installs what the Makefile needs and PATH lacks. Usage: install.sh uv|server|test-tools
set -eu
tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"

have() {
    for program; do
        if command -v "$program" >/dev/null 2>&1; then return 0; fi
    done
    return 1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# from_conda_forge PACKAGE: into .tools/PACKAGE
from_conda_forge() {
    for installer in micromamba mamba conda; do
        if have "$installer"; then
            echo "Installing $1 from conda-forge into $tools"
            "$installer" create --yes --quiet --prefix "$tools/$1" \
                --override-channels --channel conda-forge "$1"
            return
        fi
    done
    return 1
}

# from_system APT DNF APK PACMAN BREW: the package's name for each manager
from_system() {
    if have apt-get; then
        as_root apt-get update -qq &&
            as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $1
    elif have dnf; then as_root dnf install -y $2
    elif have apk; then as_root apk add $3
    elif have pacman; then as_root pacman -S --noconfirm $4
    elif have brew; then brew install $5
    else return 1
    fi
}

give_up() {
    echo "Could not install $1. Install it, put it on PATH, and run make again." >&2
    exit 1
}

case "$1" in
uv)
    uv --version >/dev/null 2>&1 && exit
    echo "Installing uv into $tools"
    python3 -m pip install --quiet --upgrade --target "$tools/uv" uv ||
        { python3 -m venv --clear "$tools/uv" && "$tools/uv/bin/pip" install --quiet uv; } ||
        { from_system python3-pip python3-pip py3-pip python-pip python &&
            python3 -m pip install --quiet --upgrade --target "$tools/uv" uv; } ||
        give_up "uv (https://docs.astral.sh/uv/)"
    ;;
server)
    have valkey-server redis-server ||
        from_conda_forge valkey-server ||
        from_system redis-server valkey valkey valkey valkey ||
        give_up "valkey-server or redis-server, version 7 or later"
    ;;
test-tools)
    # Without one of these, the tests that need it are skipped; in CI they fail.
    have weed || from_conda_forge seaweedfs || echo "No seaweedfs: the S3 tests cannot run."
    have chromium chromium-browser google-chrome ||
        from_system "chromium fonts-dejavu-core" chromium chromium chromium "--cask chromium" ||
        echo "No Chromium: the browser tests cannot run."
    have npm || from_system npm npm npm npm node || echo "No npm: the TypeScript test cannot run."
    ;;
esac
