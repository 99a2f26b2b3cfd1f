#!/usr/bin/env bash
# Installs sayso on the newest Python in pyproject.toml's classifiers, from a wheel and from a git URL (so of HEAD).
# Each installation runs a small demo, the service and a Slurm job, on loopback. The wheel's also runs the core tests.
# The interpreter comes from PATH, or else from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
core_tests=(tests/fusion/test_thresholds.py tests/cluster/test_tls.py tests/features/test_embedding.py
  tests/io/test_media.py tests/core/test_{annotations,process_pool}.py tests/verifier/test_stored_formats.py)
version=$(sed -n 's/.*Programming Language :: Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml | tail -n 1)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset SAYSO_VENV SAYSO_EXTRAS SAYSO_RECIPE PYTHONPATH PYTHONDONTWRITEBYTECODE
export PIP_DISABLE_PIP_VERSION_CHECK=1 OPENBLAS_NUM_THREADS=1

find_python() {
  local prefix=$root/.ci/tools/python$version
  # PYENV_VERSION overrides .python-version for a pyenv shim.
  PYENV_VERSION=$version "python$version" -c 'import sys; print(sys._base_executable)' 2>/dev/null && return
  [ -x "$prefix/bin/python" ] ||
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "python=$version" >&2
  echo "$prefix/bin/python"
}

run_demo() {
  sayso init .
  ./run.sh --nj 1 -- --train-speakers 12 --dev-speakers 10 --eval-speakers 4 --phrases 2 --seconds 1 >/dev/null
  test -s exp/text_dependent/report.html
  sayso export exp/text_dependent bundle
}

# The stub of sbatch runs the job on this machine. Its scores must equal those of a local run.
run_cluster_job() {
  cat >"$environment/bin/sbatch" <<'END'
#!/bin/sh
cp "$1" job.sh
bash job.sh >job.log 2>&1 &
echo $!
END
  printf '#!/bin/sh\nkill "$@"\n' >"$environment/bin/scancel"
  chmod +x "$environment"/bin/{sbatch,scancel}
  local score=(sayso score --bundle bundle --nj 1 data/eval_enroll data/eval_test)
  "${score[@]}" local.scores
  "${score[@]}" cluster.scores --cmd "slurm --interface lo --job-dir $PWD/jobs --wait 120"
  cmp local.scores cluster.scores
}

# Usage: check_install NAME REQUIREMENT
check_install() {
  environment=$scratch/$1/venv
  "$python" -m venv --without-pip "$environment"
  "$python" -m pip --python "$environment/bin/python" install --quiet --no-compile "$2"
  PATH=$environment/bin:$PATH
  python --version
  mkdir "$scratch/$1/recipe"
  cd "$scratch/$1/recipe"
  run_demo
  python "$root/.ci/check_service.py" bundle data
  run_cluster_job
  if [ "$1" = wheel ]; then  # without steps/libs on the path, so that the tests import the installed package
    cd "$root"
    python -m pytest -q -p no:cacheprovider -o pythonpath=tests --basetemp "$scratch/tests" "${core_tests[@]}"
  fi
  echo "The $1 installation passed after $SECONDS s."
}

python=$(find_python)
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" .
wheels=("$scratch"/sayso-*.whl)
check_install wheel "${wheels[0]}[test]" >"$scratch/wheel.log" 2>&1 &
wheel_pid=$!
check_install git "sayso[onnx,cluster,serve] @ git+file://$root" >"$scratch/git.log" 2>&1 &
status=0
wait $! || status=1
wait "$wheel_pid" || status=1
tail -n +1 "$scratch"/*.log
exit "$status"
