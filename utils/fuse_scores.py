#!/usr/bin/env python3
"""Fuse the score files of several systems, with weights learned on development trials.

Specify each system with two files: its scores on the development trials, then its scores on the trials to fuse.
"""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.fusion.model import FUSER_FIT_FUNCTIONS, FusionSettings
from sayso.recipe.analysis.score_files import ScoreFilePair, add_target_prior_option, fuse_score_files

ROLE_HELP = {
    "voice": "a system that scores the speaker",
    "phrase": "a system that scores the phrase",
    "quality": "a per-trial quality measure, such as the test duration",
}


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("dev_trials", type=Path, help="`model test target|nontarget [TC|TW|IC|IW]` lines")
    parser.add_argument("output", type=Path)
    for role, help_text in ROLE_HELP.items():
        parser.add_argument(
            f"--{role}", nargs=2, type=Path, action="append", default=[], metavar=("DEV", "SCORES"), help=help_text
        )
    parser.add_argument("--fuser", choices=FUSER_FIT_FUNCTIONS, default="voice_and_phrase", help="default: %(default)s")
    parser.add_argument(
        "--penalty", type=float, default=FusionSettings.penalties[0], help="weight penalty (default: %(default)s)"
    )
    add_target_prior_option(parser)
    args = parser.parse_args()
    if not args.voice:
        parser.error("at least one --voice DEV SCORES is required.")
    settings = FusionSettings(fusers=(args.fuser,), penalties=(args.penalty,), target_prior=args.target_prior)
    systems = [ScoreFilePair(role, *paths) for role in ROLE_HELP for paths in getattr(args, role)]
    fuse_score_files(settings, args.dev_trials, systems, args.output)


if __name__ == "__main__":
    run_main(main)
