# shellcheck shell=bash
# Installs the programs that Debian does not package. Sourced after .ci/lib.sh.

# need_conda NAME PACKAGE...
# Installs the packages from conda-forge in $TOOLS/NAME and puts their programs on PATH.
need_conda() {
  local prefix="$TOOLS/$1"
  shift
  mkdir -p "$TOOLS"
  (
    flock 9
    # The list is written last, so an interrupted install is done again.
    [ "$(cat "$prefix/packages" 2>/dev/null)" = "$*" ] && exit
    if ! command -v micromamba >/dev/null; then
      echo "micromamba is not on PATH; it is needed to install these from conda-forge: $*" >&2
      exit 1
    fi
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" &&
      echo "$*" >"$prefix/packages"
  ) 9>"$prefix.lock" || return
  export PATH="$prefix/bin:$PATH"
}

# Provides helm, kubectl (which includes kustomize), kube-apiserver and etcd.
need_kubernetes() {
  need_conda kubernetes kubernetes-helm=4 kubernetes-client=1.34 kubernetes-server=1.34 etcd
}
