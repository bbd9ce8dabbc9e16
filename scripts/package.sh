#!/usr/bin/env bash
# Usage: package.sh BUILD_DIR ENVIRONMENT CHANNEL_DIR
# Packs a finished build as a conda package, in a folder that can be used as a channel. The package holds its libraries
# to the minor versions that ENVIRONMENT has, since C++ libraries change their binary interface with those.
set -euo pipefail
build=$1
environment=$2
cmake=$environment/bin/cmake
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

"$cmake" --install "$build" --prefix "$stage" >/dev/null
version=$("$stage/bin/drover" --version | cut -d' ' -f2)
echo "This file tells Drover to use this environment's MPI." > "$stage/lib/drover/packaged"

# Each finds its libraries in the environment that it is installed into.
for entry in bin/drover:../lib lib/libdrover.so.0:. lib/drover/libdrover_arrow.so:..; do
  [ -e "$stage/${entry%:*}" ] || continue
  echo "file(RPATH_SET FILE [[$stage/${entry%:*}]] NEW_RPATH [[\$ORIGIN/${entry#*:}]])" > "$stage/rpath.cmake"
  "$cmake" -P "$stage/rpath.cmake" >/dev/null
  rm "$stage/rpath.cmake"
  "$environment"/bin/*-readelf --dynamic "$stage/${entry%:*}" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/"lib\/\1"/p' >> "$stage/needed"
done
if [ -L "$stage/lib/drover/mpirun" ]; then
  rm "$stage/lib/drover/mpirun"
  echo '"bin/mpirun"' >> "$stage/needed"
fi
depends=$(grep -lFf "$stage/needed" "$environment"/conda-meta/*.json | while read -r record; do
  [[ $(basename "$record" .json) =~ ^(.*)-([^-]*)-([^-]*)$ ]]
  name=${BASH_REMATCH[1]} full=${BASH_REMATCH[2]} variant=${BASH_REMATCH[3]}
  case $name in
    libtorch | onednn) echo "\"$name $full ${variant%%_*}_*\"" ;;
    libgcc | libstdcxx | libgomp | libcurl | libzlib | openssl) echo "\"$name >=$full\"" ;;
    *) echo "\"$name $(cut -d. -f1-2 <<< "$full").*\"" ;;
  esac
done | paste -sd,)
rm "$stage/needed"

subdir=linux-$(uname -m | sed s/x86_64/64/)
variant=$(basename "$build" | sed s/release/cpu/)_0
index="\"name\": \"drover\", \"version\": \"$version\", \"build\": \"$variant\", \"build_number\": 0,
  \"subdir\": \"$subdir\", \"license\": \"Apache-2.0\", \"depends\": [$depends]"
files=$(cd "$stage" && find . ! -type d -printf '%P\n' | sort)
mkdir "$stage/info"
echo "$files" > "$stage/info/files"
echo "{$index}" > "$stage/info/index.json"

mkdir -p "$3/$subdir" "$3/noarch"
channel=$(cd "$3" && pwd)
package=$channel/$subdir/drover-$version-$variant.tar.bz2
(cd "$stage" && "$cmake" -E tar cjf "$package" -- *)
echo "{\"info\": {\"subdir\": \"$subdir\"}, \"packages\": {\"$(basename "$package")\": {$index,
  \"size\": $(wc -c < "$package"), \"md5\": \"$(md5sum < "$package" | cut -d' ' -f1)\",
  \"sha256\": \"$(sha256sum < "$package" | cut -d' ' -f1)\"}}}" > "$channel/$subdir/repodata.json"
echo '{"info": {"subdir": "noarch"}, "packages": {}}' > "$channel/noarch/repodata.json"
echo "Wrote $package. Install it with:"
echo "  micromamba create --name drover --channel file://$channel --channel conda-forge drover"
