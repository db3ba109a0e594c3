#!/usr/bin/env bash
# `cargo install` from the crate's archive and from a git URL, then the completions and the manual.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_debian man-db groff-base

fail() {
  echo "$1" >&2
  exit 1
}

# Outside the checkout, and the same each time, so that Cargo's caches do not grow.
work="$TOOLS/install"
rm -rf "$work"
mkdir -p "$work"/{crate,repository}
trap 'rm -rf "$work"' EXIT
# Shares the compiled dependencies, and leaves the checkout's own binary alone.
CARGO_BUILD_BUILD_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_BUILD_BUILD_DIR CARGO_TARGET_DIR="$work/target"

cargo package --quiet --locked --no-verify --allow-dirty
# With the archive's own dates, Cargo would take an earlier build for this one.
tar --extract --touch --strip-components 1 --directory "$work/crate" \
  --file "$work"/target/package/cuda-exporter-*.crate

git ls-files -z | tar --create --null --files-from - | tar --extract --directory "$work/repository"
cd "$work/repository"
git init --quiet
git add --all
git -c user.name=check -c user.email=check@localhost commit --quiet --message "The working tree"

cd "$work"
export PATH="$work/from-crate/bin:$work/from-git/bin:$PATH"
cargo install --quiet --locked --debug --root from-crate --path crate
cargo install --quiet --locked --debug --root from-git --git "file://$work/repository" cuda-exporter
rm -rf crate repository target

for program in from-crate/bin/* from-git/bin/*; do
  [ "$(basename "$program")" = cuda-exporter ] || fail "$program was installed too"
  scrape=$("$program" --demo --once)
  grep -q '^cuda_cores{.*} [1-9]' <<<"$scrape" || fail "$program --demo gave no cores: $scrape"
done

cuda-exporter completions bash >completions.bash
# shellcheck source=/dev/null
. ./completions.bash
completer=$(complete -p cuda-exporter | sed -E 's/.* -F ([^ ]+) .*/\1/')

# completes EXPECTED WORD...
# The last word is the one being typed.
completes() {
  local expected=$1 COMP_WORDS COMP_CWORD COMPREPLY
  shift
  COMP_WORDS=(cuda-exporter "$@")
  COMP_CWORD=$#
  "$completer" cuda-exporter "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}" || true
  [ "${COMPREPLY[*]}" = "$expected" ] ||
    fail "bash completes '$*' with '${COMPREPLY[*]}', not '$expected'"
}
completes doctor doc
completes --poll.interval --poll.i
completes --fastest devices --fa
completes json --log.format j

cuda-exporter man >cuda-exporter.1
page=$(MANWIDTH=200 LC_ALL=C.UTF-8 man --warnings=w --local-file cuda-exporter.1 2>warnings)
[ ! -s warnings ] || fail "the manual page has faults: $(cat warnings)"
for text in --poll.interval CUDA_EXPORTER_POLL_INTERVAL doctor; do
  grep -q -e "$text" <<<"$page" || fail "the manual page does not have $text"
done
echo "install: both binaries run; bash completes; the manual page renders"
