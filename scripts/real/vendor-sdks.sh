#!/bin/sh
# A Python with the official OpenAI and Anthropic SDKs, as bin/python in the folder $1.
set -eu

python3 -m venv "$1"
"$1/bin/pip" install --quiet anthropic==2.25.0 openai==3.76.1
