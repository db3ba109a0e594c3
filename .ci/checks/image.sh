#!/usr/bin/env bash
# Builds the Dockerfile and runs the result. Stand-ins take the place of its two base images, so
# that no image registry is needed. This is the only release build among the checks.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_debian buildah jq
cargo fetch --locked --quiet

work=$(mktemp -d)
clean_up() {
  jobs -p | xargs --no-run-if-empty kill || true
  wait
  rm -rf --one-file-system "$work"
}
trap clean_up EXIT
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

storage=(--storage-driver vfs --root "$work/storage" --runroot "$work/run")
buildah() {
  command buildah "${storage[@]}" "$@"
}

fail() {
  echo "$1" >&2
  exit 1
}

# stand_in NAME CONFIG_OPTION...
# Makes an image of the folder $work/NAME.
stand_in() {
  local name=$1 container
  shift
  container=$(buildah from scratch)
  buildah copy --quiet "$container" "$work/$name" /
  buildah config "$@" "$container"
  buildah commit --quiet --rm "$container" "localhost/$name" >/dev/null
}

# The build's base is nearly empty: this machine's compilers and crates are mounted in it.
toolchain=$(rustc --print sysroot)
crates=${CARGO_HOME:-$HOME/.cargo}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
mkdir -p "$target" "$work/build"/{etc,tmp}
cp -a /etc/alternatives /etc/ld.so.cache "$work/build/etc"
for folder in bin lib lib64; do ln -s "usr/$folder" "$work/build/$folder"; done
stand_in build --env "PATH=$toolchain/bin:/usr/bin" --env "CARGO_HOME=$crates" \
  --env CARGO_NET_OFFLINE=true --env CARGO_TARGET_DIR=/target

# The runtime's base has only libraries that distroless/cc has too, and it runs as root.
mkdir "$work/runtime"
{
  ldd /bin/true | grep -o '/[^ ]*'
  echo "/lib/$(gcc -print-multiarch)"/lib{m.so.6,gcc_s.so.1}
} | xargs cp --dereference --parents --target-directory "$work/runtime"
stand_in runtime --env PATH=/usr/local/bin

buildah build --pull-never --tag localhost/cuda-exporter \
  --build-arg BUILD_IMAGE=localhost/build --build-arg RUNTIME_IMAGE=localhost/runtime \
  --volume /usr:/usr:ro --volume "$toolchain:$toolchain:ro" \
  --volume "$crates/registry:$crates/registry" --volume "$target:/target" .

config=$(buildah inspect --type image localhost/cuda-exporter | jq .Docker.config)
expect() {
  jq --exit-status "$1" <<<"$config" >/dev/null || fail "the image does not meet: $1"
}
expect '.User | test("^[1-9][0-9]*:[1-9][0-9]*$")'
expect '.Env | any(. == "NVIDIA_DRIVER_CAPABILITIES=compute,utility")'
expect '.Env | all(startswith("NVIDIA_VISIBLE_DEVICES") | not)'
expect '.Healthcheck.Test == ["CMD"] + .Entrypoint + ["healthcheck"]'
program=$(jq --raw-output '.Entrypoint[0]' <<<"$config")

container=$(buildah from --pull-never localhost/cuda-exporter)
files=$(buildah mount "$container")
programs=$(find "$files" -type f -perm /111 ! -name '*.so*' -printf '/%P\n')
[ "$programs" = "$program" ] || fail "the image has other programs: $programs"
size=$(stat --format %s "$files$program")
[ "$size" -lt 10000000 ] || fail "the binary is $size bytes, which is not under 10 MB"

address=$(PYTHONPATH=.ci python3 -c 'import harness; print(harness.free_address())')
confined=(run --cap-drop all --env "CUDA_EXPORTER_WEB_LISTEN_ADDRESS=$address")
inside() {
  buildah "${confined[@]}" "$container" -- "$program" "$@"
}
scrape=$(inside --demo --once --log.level=error)
grep -q '^cuda_cores{.*} [1-9]' <<<"$scrape" || fail "--demo --once gave no cores: $scrape"
# This reason can only come from a child process, so the image can start one.
scrape=$(inside --once --nvml.library=/absent --log.level=error)
grep -q '^cuda_driver_failure_info{library="nvml",reason="not_found"} 1' <<<"$scrape" ||
  fail "with no driver, the scrape does not say so: $scrape"

if inside healthcheck 2>/dev/null; then fail "the health check passes with no server"; fi
server=$(buildah from --pull-never localhost/cuda-exporter)
# Not through the function, whose subshell would keep the signal from buildah.
env buildah "${storage[@]}" "${confined[@]}" "$server" -- "$program" --demo 2>"$work/log" &
deadline=$((SECONDS + 60))
until complaint=$(inside healthcheck 2>&1); do
  [ "$SECONDS" -lt "$deadline" ] || fail "the health check never passed: $complaint $(cat "$work/log")"
  sleep 0.1
done

echo "image: the binary is $size bytes"
