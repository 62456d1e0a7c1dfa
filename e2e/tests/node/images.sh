#!/usr/bin/env bash
# Builds the node test's images without pulling any: DIR/controller.tar from the Dockerfile, and DIR/busybox.tar.
# Usage: images.sh DIR
set -euo pipefail

out=$1
repo=$(cd "$(dirname "$0")/../../.." && pwd)
buildah=(buildah --root "$out/storage" --runroot "$out/run" --storage-driver vfs)
sysroot=$(rustc --print sysroot)
cargo_home=${CARGO_HOME:-$HOME/.cargo}
cache=$repo/target/static
mkdir -p "$cache"

# Makes the image $1 from the folder $out/$1, with the remaining arguments as its configuration.
assemble() {
    local name=$1 container
    shift
    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" copy --quiet "$container" "$out/$name" /
    "${buildah[@]}" config "$@" "$container"
    "${buildah[@]}" commit --quiet --rm "$container" "localhost/$name:test"
}

mkdir -p "$out/busybox/bin"
cp /bin/busybox "$out/busybox/bin/"
for applet in sh sleep; do ln -sf busybox "$out/busybox/bin/$applet"; done
assemble busybox --user 65534 --env PATH=/bin --cmd "sleep 2147483647"

# The builder is a skeleton into which this machine's compilers are mounted. Cargo's home keeps its path,
# so that the cache also serves the same build outside a container.
mkdir -p "$out/builder/etc/ssl/certs" "$out/builder/tmp"
cp /etc/ssl/certs/ca-certificates.crt "$out/builder/etc/ssl/certs/"
for folder in bin lib lib64; do ln -sfn "usr/$folder" "$out/builder/$folder"; done
assemble builder --env "PATH=$sysroot/bin:/usr/bin" --env "CARGO_HOME=$cargo_home" \
    --env "CARGO_TARGET_DIR=$cache" --env CARGO_NET_OFFLINE=true

# The Dockerfile's own cache mounts land under /usr, which is why it is an overlay.
(cd "$repo" && cargo fetch --locked --quiet --target "$(rustc --print host-tuple)")
TMPDIR=$out "${buildah[@]}" build --isolation chroot --pull-never --build-arg BUILDER=localhost/builder:test \
    --volume /usr:/usr:O --volume /etc/alternatives:/etc/alternatives:ro --volume "$sysroot:$sysroot:ro" \
    --volume "$cargo_home:$cargo_home" --volume "$cache:$cache" \
    --tag localhost/controller:test "$repo"

for name in busybox controller; do
    "${buildah[@]}" push --quiet "localhost/$name:test" "docker-archive:$out/$name.tar:localhost/$name:test"
done
