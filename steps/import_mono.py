#!/usr/bin/env python3
"""Convert a monophone model that Kaldi trained into a gmm_hmm system, for adapt_map.py and score_trials.py.

The model's features must match --system and --opt, and phone 1 must be its optional silence.
"""

from dataclasses import replace
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.script import Parser, run_main
from sayso.io.kaldi.archive import write_arrays
from sayso.recipe.command import add_system_options
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.storage.checksums import save_system
from sayso.recipe.workspace import open_workspace
from sayso.system.files import get_scorer_path, load_context, save_hmm
from sayso.system.settings import load_settings


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("model", type=Path, help="Kaldi's model directory, with final.mdl and phones.txt")
    parser.add_argument("lang", type=Path, help="the lexicon or its directory")
    parser.add_argument("exp", type=Path, help="the output directory for the system")
    add_system_options(parser, "gmm_hmm")
    args = parser.parse_args()
    settings = load_settings(args.system, args.opt)
    context = load_context(args.model, settings, args.lang)
    (name, spec), *other_scorers = settings.scorers.items()
    uses_hmm_alone = spec.type == "gmm_hmm" and not spec.norm and getattr(spec.settings, "gaussians", None) is None
    if context.hmm is None or other_scorers or not uses_hmm_alone:
        raise SaysoError(f"--system {args.system} needs trained models besides an HMM. Use --system gmm_hmm.")
    with open_workspace(args.exp):
        save_hmm(args.exp, context.hmm)
        write_arrays(get_scorer_path(args.exp, name), {})
        settings = replace(settings, audio=replace(settings.audio, sample_rate=context.sample_rate))
        save_system(ScoringJob(args.exp, settings, args.exp))


if __name__ == "__main__":
    run_main(main)
