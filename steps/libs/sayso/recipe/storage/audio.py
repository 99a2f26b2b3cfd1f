"""Feature extraction from a data directory's audio: in stage 1, and on demand for streams too large to store."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from sayso.augmentation.noises import list_noise_files, load_noises
from sayso.core.arrays import Floats, Ragged
from sayso.core.errors import SaysoError
from sayso.io.audio import Audio, AudioSource, prefetch_sources, read_audio_sources
from sayso.io.kaldi.archive import read_entries
from sayso.scorers.streams import extract_streams
from sayso.system.settings import SystemSettings

BATCH_SAMPLE_COUNT = 1 << 19  # small enough to remain in the CPU cache until framing
SPEECH_ODDS_STREAM = "speech.odds"  # the speech detector's output, which is slower to compute than the features


@dataclass(frozen=True)
class FeatureExtractor:
    """Audio sources and the settings with which their features are extracted."""

    settings: SystemSettings
    sources: Mapping[str, AudioSource]
    speech_odds_locations: Mapping[str, str] = field(default_factory=dict)  # for all sources, or empty

    def select_utterances(self, utterances: Iterable[str]) -> FeatureExtractor:
        return replace(self, sources={utterance: self.sources[utterance] for utterance in utterances})

    def read_recordings(self, speech_odds_output: dict[str, Floats] | None = None) -> Iterator[Audio | SaysoError]:
        """Yield each recording with non-speech trimmed, or its read error.

        If audio.drop_other_sounds is set, `speech_odds_output` receives each recording's speech log odds.
        """
        audio_settings = self.settings.audio
        prefetch_sources(self.sources.values())
        stored_odds = (
            read_entries(map(self.speech_odds_locations.__getitem__, self.sources), "vector")
            if self.speech_odds_locations
            else ()
        )
        speech_odds = dict(zip(self.sources, stored_odds))
        for utterance, recording in zip(
            self.sources, read_audio_sources(self.sources.values(), audio_settings.sample_rate, audio_settings.channel)
        ):
            if isinstance(recording, SaysoError):
                yield recording
                continue
            if speech_odds_output is not None and audio_settings.drop_other_sounds:
                speech_odds_output[utterance] = speech_odds[utterance] = audio_settings.compute_speech_log_odds(
                    recording.samples, recording.sample_rate
                )
            yield recording._replace(
                samples=audio_settings.trim_non_speech(
                    recording.samples, recording.sample_rate, speech_odds.get(utterance)
                )
            )

    def extract_streams(
        self, recordings: Iterable[Floats], front_ends: Iterable[str], copy_count: int
    ) -> dict[str, Ragged]:
        """Return the streams of `front_ends` for `recordings` and `copy_count` augmented copies, by stream name."""
        sample_rate, augment = self.settings.audio.effective_sample_rate, self.settings.augment
        noises = load_noises(list_noise_files(augment.noise_directory), sample_rate) if copy_count else []
        selected_front_ends = {name: self.settings.features[name] for name in front_ends}
        batch_streams = [
            extract_streams(batch, sample_rate, selected_front_ends, copy_count, augment, noises)
            for batch in _batch_recordings(recordings)
        ]
        return (
            {name: Ragged.from_concatenation([streams[name] for streams in batch_streams]) for name in batch_streams[0]}
            if batch_streams
            else {}
        )

    def recompute_streams(self, front_ends: Iterable[str], copy_count: int) -> dict[str, Ragged]:
        """Read the sources again and return their streams. All must have been usable in stage 1."""
        return self.extract_streams(map(_require_samples, self.read_recordings()), front_ends, copy_count)


def _require_samples(audio: Audio | SaysoError) -> Floats:
    if isinstance(audio, SaysoError):
        raise audio
    return audio.samples


def _batch_recordings(recordings: Iterable[Floats]) -> Iterator[list[Floats]]:
    batch, sample_count = [], 0
    for samples in recordings:
        batch.append(samples)
        sample_count += len(samples)
        if sample_count >= BATCH_SAMPLE_COUNT:
            yield batch
            batch, sample_count = [], 0
    if batch:
        yield batch
