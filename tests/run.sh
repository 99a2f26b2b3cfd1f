#!/usr/bin/env bash
# Runs the tests, on all cores. Arguments go to pytest: tests/run.sh tests/models -k viterbi
# Tests against Kaldi need its programs on PATH or in $SAYSO_KALDI_BIN; without them, they are skipped.
set -euo pipefail
cd "$(dirname "$0")/.."
export SAYSO_EXTRAS=test
# shellcheck source=path.sh
. ./path.sh
exec python -m pytest --numprocesses auto --dist loadfile "$@"
