#!/usr/bin/env bash
# Usage: run.sh STAGE [FOLDER] [OPTION]...    `run.sh --help` lists them.
# Runs one stage of the GPU kit. It needs no network, and unpacks the program under TMPDIR.
set -euo pipefail
kit=$(cd "$(dirname "$0")" && pwd)
export PYTHON=${PYTHON:-python3}

program=${TMPDIR:-/tmp}/drover-kit-$UID-$(cat "$kit"/*.tar.xz | cksum | cut -d' ' -f1)
if [ ! -O "$program" ]; then
  unpacked=$(mktemp -d "$program.XXXXXX")
  for archive in "$kit"/*.tar.xz; do "$PYTHON" -W ignore -m tarfile --extract "$archive" "$unpacked"; done
  mv -T "$unpacked" "$program"
fi

PYTHONPATH=$kit:$kit/bench:$kit/site${PYTHONPATH:+:$PYTHONPATH} exec "$PYTHON" -P -m gpu_kit --drover "$program/bin/drover" "$@"
