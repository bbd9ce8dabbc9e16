#!/bin/sh
# Usage: run.sh BUILD_FOLDER NAME SECONDS [libFuzzer's options]
# Runs one fuzzer on its seeds and on what earlier runs kept. An input that fails is left in BUILD_FOLDER/findings.
set -eu
build=$1 name=$2 seconds=$3
shift 3
here=$(dirname "$0")
corpus=$build/corpus/$name
mkdir -p "$corpus" "$build/findings"
if [ -f "$here/$name.dict" ]; then set -- "-dict=$here/$name.dict" "$@"; fi
if [ -d "$here/seeds/$name" ]; then set -- "$@" "$here/seeds/$name"; fi

# The environments have no llvm-symbolizer, and the sanitizers know the other one only by its plain name.
ln -sf "$DROVER_ENV"/bin/*-addr2line "$build/bin/addr2line"
PATH="$(cd "$build/bin" && pwd):$PATH"
export ASAN_OPTIONS="allow_addr2line=1:${ASAN_OPTIONS:-}" UBSAN_OPTIONS="print_stacktrace=1:${UBSAN_OPTIONS:-}"
# Time and memory allow for input that runs up to one of Drover's limits, at many times the usual cost.
exec "$build/bin/${name}_fuzzer" -max_total_time="$seconds" -max_len=4096 -timeout=120 -rss_limit_mb=4096 \
  -entropic_scale_per_exec_time=1 -print_funcs=0 -print_final_stats=1 -artifact_prefix="$build/findings/$name-" \
  "$corpus" "$@"
