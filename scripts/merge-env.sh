#!/usr/bin/env bash
# Usage: merge-env.sh SPEC [CHANGES]
# Prints the conda environment SPEC with the packages of CHANGES, each in place of SPEC's line for the same package.
# The version `none` removes a package.
set -euo pipefail
[ $# -eq 1 ] && exec cat "$1"
awk 'NR == FNR { if ($1 == "-") { changed[$2]; if ($3 != "none") lines = lines $0 "\n" }; next }
     !($1 == "-" && $2 in changed) { print }
     $1 == "dependencies:" { printf "%s", lines }' "$2" "$1"
