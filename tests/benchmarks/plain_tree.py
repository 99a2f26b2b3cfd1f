"""Export of one set of a data tree in the form that Kaldi requires: sorted tables, lexicon spellings, and PCM WAV."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import soundfile

from sayso.core.errors import SaysoError
from sayso.io.audio import AudioSource, read_audio, write_wav
from sayso.io.lexicon import write_lexicon
from sayso.io.tables import write_table
from sayso.io.trials import write_trials
from sayso.recipe.experiment import Experiment


def write_plain_tree(experiment: Experiment, output_directory: Path) -> None:
    """Write the data of `experiment` to `output_directory` for Kaldi.

    The conversion is not timed, which favors Kaldi. It also loads the audio into the page cache for both toolkits.
    """
    (trial_set,) = experiment.trial_sets.values()
    sample_rate = experiment.settings.audio.sample_rate
    assert sample_rate is not None
    for split in experiment.splits:
        split_directory, data, wav_paths = output_directory / split.role, split.data, {}
        if data.audio is None:
            raise SaysoError(f"{data.path}: wav.scp is required to time feature extraction. Use a tree with audio.")
        for index, utterance in enumerate(split.utterances):
            with suppress(SaysoError):  # sayso excludes the same files
                wav_paths[utterance] = str(
                    _ensure_pcm_wav(data.audio[utterance], sample_rate, split_directory / "wav" / f"{index}.wav")
                )
        write_table(split_directory / "wav.scp", wav_paths)
        write_table(
            split_directory / "utt2spk", {utterance: data.speaker_by_utterance[utterance] for utterance in wav_paths}
        )
        write_table(split_directory / "text", split.phrases)
    write_table(
        output_directory / "enroll/model2utt",
        {model: " ".join(utterances) for model, utterances in trial_set.enrollment_split.data.models.items()},
    )
    write_trials(
        output_directory / "test/trials", replace(trial_set.test_split.data.load_trials(), target=None, trial_type=None)
    )
    if experiment.lexicon:
        write_lexicon(output_directory / "lexicon.txt", experiment.lexicon)


def _ensure_pcm_wav(source: AudioSource, sample_rate: int, converted_path: Path) -> Path:
    """Return the path of `source` if it is mono 16-bit WAV at `sample_rate`, or else convert it to `converted_path`."""
    audio = read_audio(source, sample_rate)
    if source == AudioSource(source.path_or_command, is_command=False):
        with suppress(soundfile.LibsndfileError):
            file_info = soundfile.info(source.path_or_command)
            if (file_info.format, file_info.subtype, file_info.channels, file_info.samplerate) == (
                "WAV",
                "PCM_16",
                1,
                sample_rate,
            ):
                return Path(source.path_or_command).absolute()
    write_wav(converted_path, audio.samples, sample_rate)
    return converted_path
