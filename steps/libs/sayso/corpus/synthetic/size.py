"""Size parameters of a synthetic corpus."""

from dataclasses import dataclass, fields

from sayso.core.errors import SaysoError
from sayso.io.trials import TRIAL_TYPES


@dataclass(frozen=True)
class CorpusSize:
    """Corpus dimensions. The defaults are those of the demo. A set with 0 speakers is omitted."""

    train_speakers: int = 60
    dev_speakers: int = 20
    eval_speakers: int = 20
    phrases: int = 3
    train_repetitions: float = 2  # mean per training speaker and phrase
    enrollment: int = 3  # utterances per model; there is one model per speaker and phrase
    tests_per_model: float = 3  # mean
    seconds: float = 1.5  # mean utterance duration
    rate: int = 16000
    free_text: bool = False  # a different sentence in every utterance, and one text-independent model per speaker
    free_train_text: bool = False  # a different sentence in every training utterance only
    genders: str = "fm"  # assigned to the speakers round-robin
    max_models: int = 1_000_000  # per set
    max_trials: int = 500_000  # per set
    kinds: tuple[str, ...] = TRIAL_TYPES

    def __post_init__(self) -> None:
        min_values = {"dev_speakers": 0, "eval_speakers": 0, "seconds": 0.5, "rate": 8000}
        max_values = {"seconds": 3600, "rate": 96000}
        for field in fields(self):
            minimum, maximum = min_values.get(field.name, 1), max_values.get(field.name, 10**9)
            value = getattr(self, field.name)
            if field.type in (int, float) and not minimum <= value <= maximum:
                raise SaysoError(f"{field.name} must be in the range {minimum} to {maximum:,}, got {value}.")
        for name, speaker_count in (("dev_speakers", self.dev_speakers), ("eval_speakers", self.eval_speakers)):
            if speaker_count == 1:
                raise SaysoError(f"{name} must be 0 (omit the set) or >= 2, got 1: a single speaker has no impostor.")

    @classmethod
    def sdsv(cls, scale: float = 1.0) -> CorpusSize:
        """Return the size of SdSV 2020 Task 1 plus a small dev set. `scale` multiplies the set sizes."""
        if not 0 < scale <= 100:
            raise SaysoError(f"scale must be > 0 and <= 100, got {scale}.")
        train_speakers, model_count = max(2, round(963 * scale)), max(20, round(12_404 * scale))
        return cls(
            train_speakers=train_speakers,
            dev_speakers=max(10, round(40 * scale)),
            eval_speakers=-(-model_count // 10),
            phrases=10,
            train_repetitions=max(1, 101_063 * scale / (10 * train_speakers)),
            tests_per_model=69_000 / 12_404,
            seconds=3.0,
            genders="fm" if scale >= 0.2 else "m",  # two genders would give too few trials at small scales
            max_models=model_count,
            max_trials=max(1000, round(8_306_700 * scale)),
            kinds=("TC", "TW", "IC"),
        )
