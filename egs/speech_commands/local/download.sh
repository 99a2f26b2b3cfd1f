#!/usr/bin/env bash
# Usage: local/download.sh <corpus-dir> [--url URL --sha256 DIGEST]
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=/dev/null
. "$here/../path.sh"
exec "$here/download_speech_commands.py" "$@"
