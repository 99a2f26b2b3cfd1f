#!/usr/bin/env python3
"""Plot one trial: the spectrogram, the alignment to the model's phrase, and each phone's score contribution."""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.recipe.analysis.explain import explain_trial
from sayso.report.image import get_image_format
from sayso.report.trial_plot import FRAME_SHIFT_SECONDS, write_trial_plot


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("test_dir", type=Path, help="the test data directory, such as data/eval_test")
    parser.add_argument("system", type=Path, help="the directory of a system that scored it, e.g. exp/gmm_hmm")
    parser.add_argument("model")
    parser.add_argument("utterance")
    parser.add_argument("image", type=Path, help="the .png, .pdf or .svg file to write")
    parser.add_argument("--scorer", metavar="NAME", help="one of the system's gmm_hmm scorers (default: the first)")
    args = parser.parse_args()

    get_image_format(args.image)
    trial = explain_trial(args.system, args.test_dir, args.model, args.utterance, args.scorer)
    write_trial_plot(args.image, trial)
    print(f"{'phone':12} {'start':>6} {'length':>6} {'added':>8}")
    for phone in trial.phones:
        start_seconds = phone.start_frame * FRAME_SHIFT_SECONDS
        duration_seconds = phone.frame_count * FRAME_SHIFT_SECONDS
        print(f"{phone.name:12} {start_seconds:6.2f} {duration_seconds:6.2f} {phone.score_contribution:8.4f}")
    print(f"{'score':26} {trial.score:8.4f}")


if __name__ == "__main__":
    run_main(main)
