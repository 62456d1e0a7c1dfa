#!/usr/bin/env bash
# Gives the node the image localhost/NAME:test, which runs PROGRAM as /bin/NAME.
# Usage: program-image.sh DIR NAME PROGRAM
set -euo pipefail

work=$1 name=$2 program=$3
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)

container=$("${buildah[@]}" from scratch)
"${buildah[@]}" copy --quiet "$container" "$program" "/bin/$name"
for library in $(ldd "$program" 2> /dev/null | grep --only-matching '/[^ ]*'); do
    "${buildah[@]}" copy --quiet "$container" "$(realpath "$library")" "$library"
done
"${buildah[@]}" config --user 65534 --entrypoint "[\"/bin/$name\"]" "$container"
"${buildah[@]}" commit --quiet --rm "$container" "docker-archive:$work/image.tar:localhost/$name:test"
ctr --namespace=k8s.io images import "$work/image.tar"
