#!/usr/bin/env bash
# `cargo install` from the crate's archive and from a git URL, then the completions and the manual.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_debian man-db groff-base zsh fish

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
# Unoptimised, since a release takes minutes and image.sh installs one.
cargo install --quiet --locked --debug --root from-crate --path crate
cargo install --quiet --locked --debug --root from-git --git "file://$work/repository" cuda-exporter
rm -rf crate repository target

for program in from-crate/bin/* from-git/bin/*; do
  [ "$(basename "$program")" = cuda-exporter ] || fail "$program was installed too"
  scrape=$("$program" --demo --once --log.level=error)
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

# fish_completes EXPECTED LINE
fish_completes() {
  local offered
  offered=$(fish --no-config --command \
    "cuda-exporter completions fish | source; complete --do-complete 'cuda-exporter $2'" | cut -f1)
  [ "$offered" = "$1" ] || fail "fish completes '$2' with '$offered', not '$1'"
}
fish_completes doctor doct
fish_completes --poll.interval --poll.in
fish_completes --fastest '--poll.interval 1s devices --fas'
fish_completes json '--log.format j'

# zsh completes only at a terminal. The last line waits for the rest of --fastest.
cuda-exporter completions zsh >_cuda-exporter
timeout 60 zsh -f <<'END' || fail "zsh does not complete 'devices --fa'"
zmodload zsh/zpty
zpty shell 'TERM=vt100 zsh -f -i'
zpty -w shell 'fpath=($PWD $fpath); autoload compinit; compinit -u -D; PS1=set${:-}up'
zpty -r -m shell screen '*setup*'
zpty -w -n shell $'cuda-exporter --poll.interval 1s devices --fa\t'
zpty -r -m shell screen '*stest*'
END

cuda-exporter man >cuda-exporter.1
page=$(MANWIDTH=200 LC_ALL=C.UTF-8 man --warnings=w --local-file cuda-exporter.1 2>warnings)
[ ! -s warnings ] || fail "the manual page has faults: $(cat warnings)"
for text in --poll.interval CUDA_EXPORTER_POLL_INTERVAL doctor --keep-uuids; do
  grep -q -e "$text" <<<"$page" || fail "the manual page does not have $text"
done
echo "install: both binaries run; bash, fish and zsh complete; the manual page renders"
