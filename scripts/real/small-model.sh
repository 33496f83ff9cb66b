#!/bin/sh
# SmolLM2-135M-Instruct, as model.gguf in the folder $1.
set -eu

python3 -m venv "$1/converter"
"$1/converter/bin/pip" install --quiet gguf==0.19.0 huggingface_hub==2.8.0 numpy==2.4.6
"$1/converter/bin/python" "$(dirname "$0")/make_gguf.py" "$1/model.gguf"
rm -rf "$1/converter"
