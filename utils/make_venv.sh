#!/usr/bin/env bash
# usage: utils/make_venv.sh <project-dir> [extra,...] [flags of run.sh]
# Makes <project-dir>/.venv with sayso, these extras and those that the flags need. Does nothing if that is done.
# Its interpreter is $PYTHON if that is set, and otherwise has the version in <project-dir>/.python-version.
set -euo pipefail
case ${1:--h} in -h | --help) sed -n '2,4s/^# //p' "$0" && exit ;; esac
root=$(CDPATH='' cd "$1" && pwd) extras=${2:-}
venv=$root/.venv

case " ${*:3} " in *" --embedding-model"[\ =]*) extras+=,onnx ;; esac
case " ${*:3} " in
  *" --cmd"[\ =]"local "* | *" --cmd"[\ =]"run.pl "*) ;;
  *" --cmd"[\ =]*) extras+=,cluster ;;
esac
extras=${extras#,}
stamp=$venv/installed.$extras
override_marker=$venv/python-override  # exists if $PYTHON made .venv, which later runs then keep

# Prints the MAJOR.MINOR that follows the prefix $1 in the file $2, or nothing.
read_version() {
  sed -n "s/^$1\([0-9][0-9]*\.[0-9][0-9]*\).*/\1/p" "$2" 2>/dev/null | head -n 1 || true
}

is_supported() {
  [ -n "$1" ] && [ "${1%.*}" = "${min_version%.*}" ] && [ "${1#*.}" -ge "${min_version#*.}" ]
}

# Sets python_version and python for the command $1, or fails if it does not run. python is the base interpreter:
# the command may be a pyenv shim, or be inside the .venv that is about to be cleared.
probe_python() {
  local output
  output=$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2], sys._base_executable)' 2>/dev/null) || return
  python_version=${output%% *} python=${output#* }
}

# Sets python to an interpreter of $required_version, from PATH or from pyenv's installations.
find_python() {
  local candidate pyenv_versions=${PYENV_ROOT:-${HOME:-}/.pyenv}/versions
  while IFS= read -r candidate; do
    if probe_python "$candidate" </dev/null && [ "$python_version" = "$required_version" ]; then return; fi
  done < <(
    type -aP "python$required_version" python3 python || true
    printf '%s\n' "$pyenv_versions/$required_version"{,.*}/bin/python3
  )
  cat >&2 <<END
Python $required_version, which $root/.python-version names, is neither on PATH nor in pyenv. Do one of these:
  - Install it, with \`pyenv install $required_version\`, \`uv python install $required_version\` or your package manager.
  - Set PYTHON to the path of any Python $min_version or later. From 3.15 on, ONNX models are unavailable.
END
  exit 1
}

has_required_python() {
  local version
  version=$(read_version 'version[_a-z]* = ' "$venv/pyvenv.cfg")
  [ -x "$venv/bin/python" ] && is_supported "$version" || return
  [ "$version" = "$required_version" ] || { [ -z "${PYTHON:-}" ] && [ -e "$override_marker" ]; }
}

is_ready() {
  has_required_python && [ "$stamp" -nt "$root/pyproject.toml" ] && [ "$(<"$stamp")" = "$root" ]
}

min_version=$(read_version 'requires-python = ">=' "$root/pyproject.toml")
if [ -z "${PYTHON:-}" ]; then
  required_version=$(read_version '' "$root/.python-version")
  required_version=${required_version:-$min_version}
elif probe_python "$PYTHON" && is_supported "$python_version"; then
  required_version=$python_version
else
  echo "PYTHON=$PYTHON is not a working Python $min_version or later. Correct it, or unset it." >&2
  exit 1
fi

is_ready && exit
if command -v flock >/dev/null; then  # two first runs must not install at once
  exec 9<"$root/pyproject.toml"
  flock 9 || true  # some network file systems have no locks
  is_ready && exit
fi

if ! has_required_python || ! grep -qsxF "$root" "$venv"/installed.*; then  # also if new, incomplete or moved
  [ -n "${PYTHON:-}" ] || find_python
  echo "Creating $venv with Python $required_version ($python)." >&2
  "$python" -m venv --clear "$venv" >&2
  [ -z "${PYTHON:-}" ] || touch "$override_marker"
fi
echo "Installing sayso${extras:+[$extras]} and its packages into $venv (once)." >&2
if ! (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -e ".${extras:+[$extras]}" >&2); then
  echo "pip could not install the packages. Try again, or name a ready environment with SAYSO_VENV=..." >&2
  exit 1
fi
"$venv/bin/python" -m compileall -q "$root/steps/libs" >&2 || true  # pip compiles nothing of an editable install
"$venv/bin/python" -m sayso compile >&2 || true  # or each worker of the first run would do it
echo "$root" >"$stamp"
