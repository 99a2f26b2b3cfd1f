"""Usage: python -m kaldi_peer RECIPE NJ, in an empty directory next to `plain`. Writes `scores` and `seconds.json`."""

import json
import os
import sys
from pathlib import Path

from . import gmm_hmm, gmm_ubm, ivector
from .shell import Shell

RECIPES = {
    "gmm_hmm": gmm_hmm.run_gmm_hmm_recipe,
    "gmm_ubm": gmm_ubm.run_gmm_ubm_recipe,
    "ivector": ivector.run_ivector_recipe,
}

if __name__ == "__main__":
    recipe_name, job_count = sys.argv[1:]
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", LC_ALL="C")
    shell = Shell(int(job_count))
    RECIPES[recipe_name](shell)
    Path("seconds.json").write_text(json.dumps(shell.stage_seconds))
