# shellcheck shell=bash
# What the scripts share: they start in the project's root, and install only what is missing.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

# shellcheck disable=SC2034  # Each script takes the lists that it needs.
{
  build_packages=(g++ cmake ninja-build libfmt-dev libcli11-dev nlohmann-json3-dev libfabric-dev
    libibverbs-dev libsodium-dev libucx-dev)
  test_packages=(libgtest-dev libgmock-dev libbenchmark-dev pkgconf python3 iproute2 nftables
    util-linux libfabric-bin libopenmpi-dev openmpi-bin hpcc lammps strace)
}

say() {
  printf '\n== %s\n' "$*" >&2
}

fail() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

# Scripts that run side by side take turns, since apt fails if it is in use.
apt_get() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  flock --close scripts/common.sh "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get "$@"
}

need_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This system has no apt, so nothing is installed for you. If a step below fails," \
      "install what Debian calls: $*"
    return
  fi

  local package missing=()
  for package in "$@"; do
    if [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$package" 2>/dev/null) != \
      installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0

  ((EUID == 0)) || command -v sudo >/dev/null ||
    fail "there is no sudo; as root, run: apt-get install ${missing[*]}"
  say "Installing ${missing[*]}"
  # One unreachable source fails the update, but the others may still have what we need.
  apt_get update -qq || say "apt-get update failed; going on with the lists there are"
  apt_get install -qq --yes --no-install-recommends "${missing[@]}" ||
    fail "could not install: ${missing[*]}"
}

# need_pins FOLDER FILE
# Installs the Python packages of a requirements file in the virtual environment build/FOLDER.
need_pins() {
  local venv=$PWD/build/$1 installed=$PWD/build/$1/installed-${2##*/}
  [[ -x $venv/bin/pip && -x $venv/bin/python ]] || python3 -m venv --clear "$venv" ||
    fail "could not make $venv"
  cmp --silent "$2" "$installed" && return
  say "Installing $2"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    --requirement "$2" || fail "could not install $2 in $venv"
  cp "$2" "$installed"
}

# Sets `python` to one that can build the extension, and `python_options` to CMake's options for it.
# shellcheck disable=SC2034
need_python() {
  need_packages python3-dev python3-venv
  need_pins python-venv scripts/python-requirements.txt
  python=$PWD/build/python-venv/bin/python
  python_options=(-DPOLYRAIL_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$python")
}

# need_conda FOLDER PROGRAM PACKAGE...
# Installs packages of conda-forge in build/FOLDER, unless the program is there.
need_conda() {
  local prefix=$PWD/build/$1
  [[ -x $prefix/bin/$2 ]] && return
  command -v micromamba >/dev/null ||
    fail "micromamba is not on PATH. Install it, or put your own ${*:3} in $prefix"
  say "Installing ${*:3}"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "${@:3}" >/dev/null || fail "could not install: ${*:3}"
}

need_open_mpi_5() {
  need_conda ompi5 mpirun 'openmpi=5.0' 'ucx=1.22' 'libfabric=2.6'
}

# compile_for_mpi FOLDER NAME ARGUMENT...
# Makes build/NAME-FOLDER with the system's compiler, for the MPI in build/FOLDER.
compile_for_mpi() {
  local prefix=$PWD/build/$1
  g++ -std=c++20 -pthread -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX -I"$prefix/include" "${@:3}" \
    -o "build/$2-$1" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -Wl,--allow-shlib-undefined -lmpi
}

# configure PRESET [CMAKE OPTION...]
configure() {
  cmake --log-level=WARNING --preset "$@"
}

# Sets `launcher` to the words that run a command in a new network namespace with only loopback.
# Fails where no namespace can be made.
make_launcher() {
  # Debian keeps ip out of an ordinary user's PATH.
  PATH=$PATH:/usr/sbin:/sbin
  launcher=(unshare --net)
  ((EUID == 0)) || launcher+=(--map-root-user)
  launcher+=(sh -c 'ip link set lo up && exec "$@"' sh)
  "${launcher[@]}" true
}

# Sets the environment that the tests expect, and `launcher` to the words that confine them.
prepare_to_test() {
  # A setting left in the caller's shell would change what the tests test.
  unset "${!POLYRAIL_@}"
  # Many tests expect direct copies between their processes, which Yama would refuse.
  if [[ $(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null) == 1 ]]; then
    export POLYRAIL_SHM_PTRACER=on
  fi

  if ! make_launcher 2>/dev/null; then
    say "No network namespace can be made here, so the tests run with POLYRAIL_RAILS=shm,tcp:lo"
    launcher=(env "POLYRAIL_RAILS=shm,tcp:lo")
  fi
}
