#!/usr/bin/env bash
# Prepares the corpus, and prints the paper's table: the baseline against each fuser.
set -euo pipefail
recipe=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if [ $# -lt 1 ] || [[ $1 == -* ]]; then
  echo "Usage: $0 <corpus-dir> [options of steps/paper_table.py]" >&2
  exit 2
fi
# shellcheck source=/dev/null
. "$recipe/path.sh"
"$recipe/local/prepare.sh" "$recipe/data" --corpus "$1"
exec "$recipe/steps/paper_table.py" "$recipe/data" "$recipe/exp" "${@:2}"
