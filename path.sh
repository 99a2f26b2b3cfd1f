# shellcheck shell=bash
# Source this to run sayso, steps/ and utils/ by hand.
# In a clone, its first use makes .venv. A directory from `sayso init` uses the Python that sayso is installed in.
#   SAYSO_VENV    use this ready environment instead
#   SAYSO_EXTRAS  extras to add to .venv, such as "onnx,cluster"
#   PYTHON        the interpreter that makes .venv (default: one of the version in .python-version)

SAYSO_RECIPE=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)
sayso_root=$(cd -P "$SAYSO_RECIPE/steps" && cd .. && pwd)  # in egs/, steps is a link to the project's

if [ -n "${SAYSO_VENV:-}" ]; then
  sayso_bin=$(CDPATH='' cd "$SAYSO_VENV/bin" && pwd) || return
elif [ -d "$sayso_root/steps/libs/sayso" ]; then
  sayso_bin=$sayso_root/.venv/bin
  # A sourced file sees its caller's arguments, so run.sh gets the extras that its flags need.
  bash "$sayso_root/utils/make_venv.sh" "$sayso_root" "${SAYSO_EXTRAS:-}" "$@" || return
else
  sayso_bin=$sayso_root/.bin
fi

[ "${PATH%%:*}" = "$sayso_bin" ] || PATH=$sayso_bin:$PATH
export PATH SAYSO_RECIPE
export PYTHONUTF8=1  # paths and ids mean the same in any locale
export OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 MKL_NUM_THREADS=1  # --nj is the parallelism
export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728  # glibc: reuse NumPy's temporaries
unset sayso_root sayso_bin
