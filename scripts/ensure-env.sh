#!/usr/bin/env bash
# Usage: ensure-env.sh PREFIX SPEC [CHANGES]
# Creates the conda environment that merge-env.sh prints at PREFIX. An interrupted attempt is started again.
set -euo pipefail
prefix=$1
shift

for candidate in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
  if [ -n "$candidate" ] && installer=$(command -v "$candidate"); then break; fi
done
if [ -z "${installer:-}" ]; then
  cat >&2 <<'MESSAGE'
Drover's compiler and libraries are conda packages, and none of micromamba, mamba or conda is on PATH.
Install micromamba, a single file that needs no administrator rights, and run make again:
  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
MESSAGE
  exit 1
fi

mkdir -p "$(dirname "$prefix")"
# Two clones share the prefix, so only one may install at a time.
if command -v flock >/dev/null; then
  exec 9>"$prefix.lock"
  flock 9
fi
[ -e "$prefix/.complete" ] && exit 0

echo "Installing $* into $prefix" >&2
spec=$prefix.yml
"$(dirname "$0")/merge-env.sh" "$@" > "$spec"
rm -rf "$prefix"
case $(basename "$installer") in
  micromamba) "$installer" create --yes --quiet --prefix "$prefix" --file "$spec" ;;
  *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$installer" env create --quiet --prefix "$prefix" --file "$spec" ;;
esac
touch "$prefix/.complete"
