# shellcheck shell=bash
# Sourced by the scripts: the packages that a build needs, and how they get Debian 12's.

# packages_for SYSTEM prints the packages on that system's line of packaging/dependencies.txt.
packages_for() {
  sed -nE "s/^$1: .*(install|conda-forge) //p" "$(dirname "${BASH_SOURCE[0]}")/../packaging/dependencies.txt"
}

# The last three are for RDMA and for cpack.
read -ra build_packages <<<"$(packages_for Debian) ibverbs-providers dpkg-dev file"

apt_updated=false

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

update_apt() {
  $apt_updated || as_root apt-get -qq update
  apt_updated=true
}

# install_packages [PACKAGE...] installs what a build needs, and these.
install_packages() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. See packaging/dependencies.txt.${*:+ It also needs the like of: $*}" >&2
    return
  fi
  for package in "${build_packages[@]}" "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "There is no sudo. As root, run: apt-get install --no-install-recommends ${missing[*]}" >&2
    return 1
  fi
  update_apt
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# unpack_server PROGRAM PACKAGE puts a program on PATH. Installing its package would start a system service.
unpack_server() {
  local tools=$PWD/build/tools
  [[ :$PATH: == *:$tools/usr/bin:* ]] || PATH=$PATH:$tools/usr/bin
  if command -v "$1" >/dev/null; then return; fi
  echo "Unpacking $2 into build/tools" >&2
  update_apt
  mkdir -p "$tools"
  (cd "$tools" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$2" && dpkg-deb -x "$2"_*.deb . && rm "$2"_*.deb)
}

# install_python_tool NAME VERSION puts that release of a tool from PyPI into build/venv/bin.
install_python_tool() {
  [[ $(build/venv/bin/"$1" --version 2>/dev/null) != *" $2" ]] || return 0
  echo "Installing $1 $2 into build/venv" >&2
  python3 -m venv build/venv
  build/venv/bin/pip install --quiet --disable-pip-version-check "$1==$2"
}

# unpack_slurm puts Debian's Slurm and MUNGE under build/slurm. Installing them would start system services.
unpack_slurm() {
  local root=$PWD/build/slurm package
  [[ ! -e $root/complete ]] && command -v dpkg-deb >/dev/null || return 0
  echo "Unpacking Slurm into build/slurm" >&2
  update_apt
  mkdir -p "$root"
  (cd "$root" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download slurmctld slurmd slurm-client \
    slurm-wlm-basic-plugins munge libmunge2 libhwloc15 libnuma1)
  for package in "$root"/*.deb; do dpkg-deb -x "$package" "$root" && rm "$package"; done
  touch "$root/complete"
}

# install_conda_tools PACKAGE=VERSION... puts the programs of these packages from conda-forge at the end of PATH.
install_conda_tools() {
  local tools=$PWD/build/conda-tools
  PATH=$PATH:$tools/bin
  [[ $(cat "$tools/packages" 2>/dev/null) != "$*" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "micromamba isn't installed, so the tests that need these are skipped or, in CI, fail: $*" >&2
    return 0
  fi
  echo "Installing into build/conda-tools: $*" >&2
  rm -rf "$tools"
  micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "$@"
  echo "$*" >"$tools/packages"
}
