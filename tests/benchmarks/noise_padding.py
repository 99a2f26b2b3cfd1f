#!/usr/bin/env python3
"""Measure how scores change when every test recording is padded with its background noise.

The noise has the spectrum and level of the recording's lowest-energy 10% of frames. Models, fusers and thresholds are
unchanged.
"""

import tempfile
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.script import Parser, run_main
from sayso.evaluation.metrics import compute_eer, compute_eer_threshold, compute_error_rates, compute_min_dcf
from sayso.io.audio import read_audio, write_wav
from sayso.io.data.directory import read_data_dir
from sayso.io.tables import write_table
from sayso.io.trials import read_scores, read_trials, write_trials
from sayso.recipe.setup import open_scoring_job
from sayso.recipe.single_steps import compute_raw_scores
from sayso.recipe.stages.features import make_features
from sayso.recipe.stages.fuse import apply_trained_fusion

FRAME_LENGTH = 256  # samples


def pad_with_noise(samples: Floats, padding_length: int, rng: np.random.Generator) -> Floats:
    """Return `samples` padded with `padding_length` samples of spectrally matched noise, half at each end."""
    frames = samples[: len(samples) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)
    noise_frames = frames[frames.var(axis=1).argsort()[: max(2, len(frames) // 10)]]
    noise_frames = noise_frames - noise_frames.mean(axis=1, keepdims=True)
    spectrum = np.sqrt((np.abs(np.fft.rfft(noise_frames * np.hanning(FRAME_LENGTH))) ** 2).mean(axis=0))
    envelope = np.interp(np.fft.rfftfreq(padding_length), np.fft.rfftfreq(FRAME_LENGTH), spectrum)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=padding_length)) * envelope, padding_length)
    noise *= noise_frames.std() / max(noise.std(), 1e-12)
    return np.concatenate([noise[: padding_length // 2], samples, noise[padding_length // 2 :]]).astype(np.float32)


def write_padded_test_set(test_directory: Path, output_directory: Path, seconds: float) -> None:
    data, rng, wav_paths = read_data_dir(test_directory), np.random.default_rng(0), {}
    assert data.audio is not None
    for index, utterance in enumerate(data.load_trials().tests):
        audio, wav_paths[utterance] = read_audio(data.audio[utterance]), str(output_directory / f"{index}.wav")
        write_wav(
            wav_paths[utterance],
            pad_with_noise(audio.samples, int(seconds * audio.sample_rate), rng),
            audio.sample_rate,
        )
    write_table(output_directory / "wav.scp", wav_paths)
    write_trials(output_directory / "trials", data.load_trials())


def score_test_set(
    system_directory: Path, enrollment_directory: Path, test_directory: Path, output_directory: Path
) -> Floats:
    experiment, _ = open_scoring_job(
        system_directory, output_directory, enrollment_directory, test_directory, set_name="padded"
    )
    for split in experiment.splits:
        make_features(experiment, split)
    trials = compute_raw_scores(experiment, experiment.trial_sets["padded"]).trials
    apply_trained_fusion(experiment, experiment.trial_sets["padded"])
    return read_scores(experiment.get_scores_path("padded"), trials)


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data tree")
    parser.add_argument("systems", type=Path, nargs="+", help="directories of systems that scored dev and --set")
    parser.add_argument("--set", default="eval")
    parser.add_argument("--seconds", type=float, default=4, help="noise duration, half at each end (default: 4)")
    args = parser.parse_args()
    test_directory, dev_trials = args.data / f"{args.set}_test", read_trials(args.data / "dev_test/trials")
    trials = read_trials(test_directory / "trials")
    assert trials.target is not None and dev_trials.target is not None
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_padded_test_set(test_directory, Path(temporary_directory, "test"), args.seconds)
        print("Values are original -> padded. Shift: RMS score change divided by the difference of the class means.")
        for index, system_directory in enumerate(args.systems):
            dev_scores = read_scores(system_directory / "scores/dev.scores", dev_trials)
            threshold = compute_eer_threshold(dev_scores[dev_trials.target], dev_scores[~dev_trials.target])
            original_scores = read_scores(system_directory / f"scores/{args.set}.scores", trials)
            padded_scores = score_test_set(
                system_directory,
                args.data / f"{args.set}_enroll",
                Path(temporary_directory, "test"),
                Path(temporary_directory, str(index)),
            )
            scores_by_condition = [
                (scores[trials.target], scores[~trials.target]) for scores in (original_scores, padded_scores)
            ]
            relative_shift = np.sqrt(np.mean((padded_scores - original_scores) ** 2)) / (
                scores_by_condition[0][0].mean() - scores_by_condition[0][1].mean()
            )
            print(
                f"{system_directory.name}: shift {relative_shift:.1%}",
                "EER " + " -> ".join(f"{compute_eer(*class_scores):.2%}" for class_scores in scores_by_condition),
                "minDCF "
                + " -> ".join(f"{compute_min_dcf(*class_scores):.3f}" for class_scores in scores_by_condition),
                "HTER "
                + " -> ".join(
                    f"{np.mean(compute_error_rates(*class_scores, threshold)):.2%}"
                    for class_scores in scores_by_condition
                ),
                sep=", ",
                flush=True,
            )


if __name__ == "__main__":
    run_main(main)
