"""The reference corpora: their files, and the rules that derive models, tests and trials from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sayso.core.arrays import group_by_name
from sayso.core.resources import get_builtin_recipe_directory
from sayso.io.lexicon import Lexicon, read_lexicon
from sayso.io.tables import read_table


@dataclass(frozen=True)
class CorpusFile:
    path: str  # relative to the corpus directory
    speaker: str
    subset: str
    text: str = ""
    gender: str = ""

    @property
    def id(self) -> str:
        return f"{self.speaker}-{Path(self.path).parent.name}-{Path(self.path).stem}"


@dataclass(frozen=True)
class ReferenceCorpus(ABC):
    name: ClassVar[str]
    sample_rate: ClassVar[int]
    total_seconds: ClassVar[float]  # total duration of the files behind the documented metrics
    opus_bitrate: ClassVar[int]  # bit/s at which those files were stored
    systems: ClassVar[tuple[str, ...]]  # systems in the README's table

    corpus_directory: Path
    list_directory: Path = Path(__file__).parent

    def list_utterances(self) -> list[CorpusFile]:
        """Return the listed files in sorted order. The protocol's random draws depend on this order."""
        table = read_table(self.list_directory / f"{self.name}.txt")
        files = self._parse_list_rows((speaker, *line.split()) for speaker, line in table.items())
        return sorted(files, key=lambda file: (file.subset, file.speaker, file.path))

    def build_lexicon(self, files: Sequence[CorpusFile]) -> Lexicon | None:
        return None

    @abstractmethod
    def _parse_list_rows(self, rows: Iterable[Sequence[str]]) -> Iterator[CorpusFile]: ...

    @abstractmethod
    def select_enrollments(self, files: Sequence[CorpusFile]) -> list[list[CorpusFile]]: ...

    @abstractmethod
    def select_tests(self, files: Sequence[CorpusFile]) -> list[list[CorpusFile]]:
        """Return the files of each test, which are concatenated into one recording."""

    @abstractmethod
    def get_trial_label(self, model: CorpusFile, test: CorpusFile) -> str | None:
        """Return the label fields of the trial line, or None if the pair is not a trial."""


class CommandCorpus(ReferenceCorpus):
    """Speech Commands protocol: a model uses three consecutive repetitions of a word, and every file is a test."""

    name, sample_rate, total_seconds, opus_bitrate = "commands", 16000, 13324.3, 29_000
    systems = ("gmm_hmm", "text_dependent")

    def build_lexicon(self, files: Sequence[CorpusFile]) -> Lexicon:
        pronunciations = read_lexicon(
            get_builtin_recipe_directory() / "egs/speech_commands/local/lexicon.txt"
        ).pronunciations
        return Lexicon({word: pronunciations[word] for word in sorted({file.text for file in files})})

    def _parse_list_rows(self, rows: Iterable[Sequence[str]]) -> Iterator[CorpusFile]:
        for speaker, subset, *word_entries in rows:
            for word, repetitions in (entry.split(":") for entry in word_entries):
                yield from (
                    CorpusFile(f"{word}/{speaker}_nohash_{repetition}.wav", speaker, subset, word)
                    for repetition in repetitions.split(",")
                )

    def select_enrollments(self, files: Sequence[CorpusFile]) -> list[list[CorpusFile]]:
        repeated_groups = [
            group for group in _group_files(files, [f"{file.speaker} {file.text}" for file in files]) if len(group) >= 4
        ]
        return [(group * 2)[start : start + 3] for group in repeated_groups for start in range(min(len(group), 5))]

    def select_tests(self, files: Sequence[CorpusFile]) -> list[list[CorpusFile]]:
        return [[file] for file in files]

    def get_trial_label(self, model: CorpusFile, test: CorpusFile) -> str | None:
        if model.speaker == test.speaker:
            return "target TC" if model.text == test.text else "nontarget TW"
        return "nontarget IC" if model.text == test.text else None


class SentenceCorpus(ReferenceCorpus):
    """speechocean762 protocol: a model uses eight consecutive sentences, and a test uses two."""

    name, sample_rate, total_seconds, opus_bitrate = "sentences", 8000, 16190.0, 22_000
    systems = ("gmm_ubm_mfcc", "text_independent")

    def _parse_list_rows(self, rows: Iterable[Sequence[str]]) -> Iterator[CorpusFile]:
        text_paths = [
            path for split_name in ("train", "test") if (path := self.corpus_directory / split_name / "text").is_file()
        ]
        texts = {name: text for path in text_paths for name, text in read_table(path).items()}
        for speaker, subset, gender, *utterance_numbers in rows:
            for name in (f"0{speaker}{number}" for number in utterance_numbers):
                yield CorpusFile(f"WAVE/SPEAKER{speaker}/{name}.WAV", speaker, subset, texts.get(name, ""), gender)

    def select_enrollments(self, files: Sequence[CorpusFile]) -> list[list[CorpusFile]]:
        speaker_groups = _group_files(files, [file.speaker for file in files])
        return [(group * 2)[start : start + 8] for group in speaker_groups for start in range(0, len(group), 4)]

    def select_tests(self, files: Sequence[CorpusFile]) -> list[list[CorpusFile]]:
        speaker_groups = _group_files(files, [file.speaker for file in files])
        return [group[start : start + 2] for group in speaker_groups for start in range(0, len(group), 2)]

    def get_trial_label(self, model: CorpusFile, test: CorpusFile) -> str | None:
        if model.speaker == test.speaker:
            return "target"
        return "nontarget" if model.gender == test.gender else None


def _group_files(files: Sequence[CorpusFile], keys: Sequence[str]) -> list[list[CorpusFile]]:
    return [[files[index] for index in indices] for indices in group_by_name(keys).values()]
