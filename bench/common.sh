# shellcheck shell=bash
# What the benchmarks and the failover demo share, on top of what all scripts do.
caller=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../scripts/common.sh"
root=$PWD
python=python3
# What run_with_test_hosts builds.
targets=(polyrail polyrail_cli)

# Makes `python` one that has matplotlib.
need_matplotlib() {
  need_packages python3-venv
  python=$root/build/bench-venv/bin/python
  "$python" -c 'import matplotlib' 2>/dev/null && return
  say "Installing matplotlib"
  python3 -m venv --clear build/bench-venv
  "$python" -m pip install --quiet --disable-pip-version-check 'matplotlib>=3.7,<4'
}

# run_module MODULE [ARGUMENT...]
# Becomes a module of bench/, in the caller's directory, where it can reach only loopback.
run_module() {
  make_launcher || fail "cannot make a network namespace: be root, or allow user namespaces"
  cd "$caller"
  PYTHONPATH=$root/bench exec "${launcher[@]}" "$python" -P -m "$@"
}

# run_with_test_hosts MODULE [ARGUMENT...]
# The same, after installing and building what bench/links needs. With --build, nothing is built.
run_with_test_hosts() {
  need_packages "${build_packages[@]}" python3 iproute2 nftables util-linux
  case " ${*:2} " in
    *" -h "* | *" --help "*) PYTHONPATH=bench exec python3 -P -m "$1" --help ;;
    *" --build"[\ =]*) ;;
    *)
      say "Building"
      configure release
      cmake --build --preset release --target "${targets[@]}"
      ;;
  esac
  run_module "$@"
}
