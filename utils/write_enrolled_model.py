#!/usr/bin/env python3
"""Write one enrolled model as a complete Kaldi model: final.mdl for a GMM-HMM, final.dubm for a GMM."""

from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.script import Parser, format_suggestion, run_main
from sayso.io.kaldi.archive import read_entries
from sayso.io.kaldi.model import write_model
from sayso.io.tables import read_table
from sayso.models.gmm.map_adaptation import build_adapted_gmm
from sayso.recipe.storage.checksums import require_trained_system
from sayso.scorers.speaker.gmm_hmm import GmmHmmScorer
from sayso.scorers.speaker.gmm_ubm import GmmUbmScorer
from sayso.system.files import build_kaldi_model, save_ubm
from sayso.system.trained import System


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("exp", type=Path, help="the system's directory, EXP/NAME")
    parser.add_argument("set", help="the set in which the model was enrolled, such as eval")
    parser.add_argument("model", help="the model id in model2utt")
    parser.add_argument("output", type=Path)
    parser.add_argument("--scorer", help="the scorer's name (default: the first MAP-adapted scorer)")
    parser.add_switch("--binary", "the default; --binary=false writes text", default=True)
    args = parser.parse_args()

    require_trained_system(args.exp)
    scorers = {
        scorer_name: scorer
        for scorer_name, scorer in System.from_directory(args.exp).scorers.items()
        if isinstance(scorer, GmmHmmScorer | GmmUbmScorer)
    }
    scorer_name = args.scorer or next(iter(scorers), "")
    if scorer_name not in scorers:
        raise SaysoError(
            f"{args.exp}: --scorer must name a gmm_hmm or gmm_ubm scorer, got '{scorer_name}'. "
            f"Available: {', '.join(scorers) or 'none'}."
        )
    models = read_table(args.exp / "models" / args.set / f"{scorer_name}.scp")
    if args.model not in models:
        raise SaysoError(
            f"{models.path}: there is no model '{args.model}'.{format_suggestion(args.model, list(models))}"
        )
    scorer = scorers[scorer_name]
    adapted_gmm = build_adapted_gmm(scorer.ubm, next(read_entries([models[args.model]], "matrix")))
    if isinstance(scorer, GmmHmmScorer):
        write_model(args.output, build_kaldi_model(scorer.hmm.transitions, adapted_gmm), args.binary)
    else:
        save_ubm(args.output, adapted_gmm, args.binary)


if __name__ == "__main__":
    run_main(main)
