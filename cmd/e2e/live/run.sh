#!/bin/sh
# Runs the tests that need a real model and a real Python agent. What they need
# (about 1 GB) is installed once, in the user's cache. Arguments go to go test.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cache=${HOLDFAST_LIVE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/holdfast-live}
mkdir -p "$cache"

PATH=$PATH:$cache/llama/bin
if ! command -v llama-server >/dev/null; then
	if ! command -v micromamba >/dev/null; then
		echo "put llama.cpp's llama-server on PATH, or micromamba, which can install it" >&2
		exit 1
	fi
	micromamba create --yes --quiet --prefix "$cache/llama" --channel conda-forge 'llama.cpp=*=cpu*'
fi

[ -d "$cache/py" ] || python3 -m venv "$cache/py"
"$cache/py/bin/pip" install --quiet --disable-pip-version-check --requirement "$here/requirements.txt"

if [ ! -f "$cache/model.gguf" ]; then
	"$cache/py/bin/python" "$here/to_gguf.py" "$cache/model.partial"
	mv "$cache/model.partial" "$cache/model.gguf"
fi

cd "$here/.."
HOLDFAST_LIVE_DIR=$cache CGO_ENABLED=0 exec go test -tags live -run '^TestLive$' -count 1 -v "$@" .
