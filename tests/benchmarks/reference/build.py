"""Construction of a reference data tree from a published corpus."""

import io
import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from reference.corpora import CorpusFile, ReferenceCorpus
from reference.shift import apply_channel_shift, load_noises
from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.corpus.tree import is_tree_current, write_data_tree, write_utterances
from sayso.corpus.utterance import Utterance, make_wav_scp_entry
from sayso.io.atomic import write_text
from sayso.io.audio import read_audio
from sayso.io.fingerprints import compute_file_checksum, get_file_stamps
from sayso.io.lexicon import write_lexicon
from sayso.io.tables import write_table
from sayso.recipe.cache.artifact import compute_digest

CONDITIONS = ("recorded", "shifted")
OPUS_BITRATE_RANGE = (6_000, 256_000)  # bit/s at libsndfile's highest and lowest compression level
log = logging.getLogger("sayso")


def build_reference_tree(corpus: ReferenceCorpus, data_directory: Path, use_opus: bool = False) -> None:
    """Write the reference tree of `corpus` to `data_directory`, unless it is up to date.

    With `use_opus`, each file first passes through the Opus codec, as it did for the documented metrics.
    """
    files = corpus.list_utterances()
    if missing_paths := [file.path for file in files if not (corpus.corpus_directory / file.path).is_file()]:
        raise SaysoError(
            f"{corpus.corpus_directory / missing_paths[0]}: no such file; {len(missing_paths):,} of the "
            f"{len(files):,} files of {corpus.name} are missing. Pass the directory of the fully extracted corpus."
        )
    source_checksums = [compute_file_checksum(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    stamp = compute_digest(
        files,
        get_file_stamps(corpus.corpus_directory / file.path for file in files),
        source_checksums,
        use_opus,
        data_directory.resolve(),
    )
    if is_tree_current(data_directory, stamp):
        return
    with write_data_tree(data_directory, stamp) as staging_directory:
        writer = _TreeWriter(corpus, data_directory, staging_directory)
        writer.copy_utterances(files, use_opus)
        write_utterances(
            staging_directory / "train", writer.make_utterances(file for file in files if file.subset == "train")
        )
        for set_name in ("dev", "eval"):
            writer.write_set(set_name, [file for file in files if file.subset == set_name])
        if lexicon := corpus.build_lexicon(files):
            write_lexicon(staging_directory / "lexicon.txt", lexicon)


def apply_opus_codec(samples: Floats, sample_rate: int, bitrate: int) -> Floats:
    buffer, (min_bitrate, max_bitrate) = io.BytesIO(), OPUS_BITRATE_RANGE
    soundfile.write(
        buffer,
        samples,
        sample_rate,
        "OPUS",
        format="OGG",
        compression_level=(max_bitrate - bitrate) / (max_bitrate - min_bitrate),
    )
    return soundfile.read(io.BytesIO(buffer.getvalue()))[0]


@dataclass(frozen=True)
class _TreeWriter:
    corpus: ReferenceCorpus
    data_directory: Path  # final location of the tree, used in wav.scp
    staging_directory: Path  # files are written here

    def copy_utterances(self, files: Sequence[CorpusFile], use_opus: bool) -> None:
        """Copy `files` to the staging directory at the protocol's sample rate."""
        corpus, total_seconds = self.corpus, 0.0
        for file in tqdm(files, corpus.name, unit=" files", disable=None, leave=False):
            samples = read_audio(corpus.corpus_directory / file.path, corpus.sample_rate).samples
            self._write_wav(
                file.id, apply_opus_codec(samples, corpus.sample_rate, corpus.opus_bitrate) if use_opus else samples
            )
            total_seconds += len(samples) / corpus.sample_rate
        if abs(total_seconds - corpus.total_seconds) > 1:
            log.warning(
                "Warning: total duration is %.0f s, expected %.0f s. %s may be another release of the corpus.",
                *(total_seconds, corpus.total_seconds, corpus.corpus_directory),
            )

    def make_utterances(self, files: Iterable[CorpusFile]) -> list[Utterance]:
        return [
            Utterance(file.id, self._make_wav_scp_entry(file.id), file.speaker, file.text, file.gender)
            for file in files
        ]

    def write_set(self, set_name: str, files: Sequence[CorpusFile]) -> None:
        models = {
            f"{set_name}_model_{index:05d}": enrollment_files
            for index, enrollment_files in enumerate(self.corpus.select_enrollments(files))
        }
        enrollment_directory, tests = self.staging_directory / f"{set_name}_enroll", self._write_tests(set_name, files)
        write_utterances(
            enrollment_directory,
            self.make_utterances(file for enrollment_files in models.values() for file in enrollment_files),
        )
        write_table(
            enrollment_directory / "model2utt",
            {model: " ".join(file.id for file in enrollment_files) for model, enrollment_files in models.items()},
        )
        trials = [
            f"{model} {test} {label}\n"
            for model, enrollment_files in models.items()
            for test, test_files in tests.items()
            if (label := self.corpus.get_trial_label(enrollment_files[0], test_files[0]))
            and set(enrollment_files).isdisjoint(test_files)
        ]
        write_text(self.staging_directory / f"{set_name}_test" / "trials", "".join(trials))
        log.info(
            f"{self.corpus.name}, {set_name}: {len(models):,} models, {len(tests):,} tests, {len(trials):,} trials"
        )

    def _write_tests(self, set_name: str, files: Sequence[CorpusFile]) -> dict[str, list[CorpusFile]]:
        """Write each test in both conditions under an opaque id, and return the source files of each id."""
        test_specs = [
            (test_files, condition) for test_files in self.corpus.select_tests(files) for condition in CONDITIONS
        ]
        random.Random(set_name).shuffle(test_specs)
        tests = {f"{set_name}_test_{index:06d}": test_spec for index, test_spec in enumerate(test_specs)}
        sample_rate, rng = self.corpus.sample_rate, np.random.default_rng(list(set_name.encode()))
        noises, utterances = load_noises(sample_rate), []
        for test, (test_files, condition) in tests.items():
            samples = np.concatenate(
                [soundfile.read(self.staging_directory / _get_relative_wav_path(file.id))[0] for file in test_files]
            )
            self._write_wav(
                test, apply_channel_shift(samples, sample_rate, noises, rng) if condition == "shifted" else samples
            )
            utterances.append(Utterance(test, self._make_wav_scp_entry(test), labels=(("condition", condition),)))
        write_utterances(self.staging_directory / f"{set_name}_test", utterances)
        return {test: test_files for test, (test_files, _) in tests.items()}

    def _write_wav(self, utterance_id: str, samples: Floats) -> None:
        (self.staging_directory / _get_relative_wav_path(utterance_id)).parent.mkdir(exist_ok=True)
        soundfile.write(
            self.staging_directory / _get_relative_wav_path(utterance_id),
            samples.clip(-1, 1),
            self.corpus.sample_rate,
            "PCM_16",
        )

    def _make_wav_scp_entry(self, utterance_id: str) -> str:
        return make_wav_scp_entry(self.data_directory / _get_relative_wav_path(utterance_id))


def _get_relative_wav_path(utterance_id: str) -> str:
    return f"wav/{utterance_id}.wav"
