"""The settings of a system, and their construction from its YAML file."""

import builtins
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from sayso.augmentation.augment import AugmentSettings
from sayso.core.arrays import Floats
from sayso.core.config import Config, ConfigKey
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import get_fields_by_key, keyed_field, to_keyed_dict
from sayso.core.resources import get_builtin_recipe_directory
from sayso.core.script import format_suggestion
from sayso.features.frontend import FRONT_END_CLASSES, ArchiveFrontEnd, FrontEnd, OnnxFrontEnd, SpectralFrontEnd
from sayso.features.known_models import resolve_embedding_model
from sayso.features.speech_detector import BUILTIN_DETECTOR_PATH, SpeechDetector, load_detector
from sayso.features.trim import remove_digital_silence, remove_non_speech_sounds, trim_low_energy_audio
from sayso.fusion.model import FusionSettings
from sayso.io.atomic import write_text
from sayso.models.hmm.settings import HmmSettings
from sayso.scorers.base import Scorer, ScorerSettings
from sayso.scorers.cohort import NormSettings
from sayso.scorers.registry import get_scorer_class, list_scorer_types
from sayso.system.evaluation_settings import EvaluationSettings

SETTINGS_FILE = "settings.yaml"
DEFAULT_SAMPLE_RATE = 16000  # Hz; frequencies above 8 kHz add computation but little speaker information


@dataclass(frozen=True)
class AudioSettings:
    sample_rate: int | None = None  # Hz; by default that of the training data, up to 16 kHz
    channel: int | None = None  # zero-based; by default the channels are mixed
    drop_digital_silence: bool = False
    drop_other_sounds: bool = False  # remove tones, music and impulses outside speech, and digital silence
    speech_detector: str | None = None  # model path; a bundle contains a copy of the built-in detector
    margin_ms: float | None = None  # non-speech farther than this from any speech is removed
    # maximum fraction of unusable training recordings
    max_excluded_fraction: float = keyed_field("max_left_out", 0.1)

    def __post_init__(self) -> None:
        if self.sample_rate is not None and not 4000 <= self.sample_rate <= 192_000:
            raise SaysoError(f"sample_rate must be in the range 4000 to 192000 Hz, got {self.sample_rate}.")
        if self.channel is not None and self.channel < 0:
            raise SaysoError(f"channel must be >= 0 (a zero-based index), got {self.channel}.")
        if self.margin_ms is not None and self.margin_ms < 0:
            raise SaysoError(f"margin_ms must be >= 0, got {self.margin_ms}.")
        if not 0 <= self.max_excluded_fraction <= 1:
            raise SaysoError(f"max_left_out must be in the range 0 to 1, got {self.max_excluded_fraction}.")

    @property
    def effective_sample_rate(self) -> int:
        """Return `sample_rate` in Hz, or DEFAULT_SAMPLE_RATE if it has not been set from training data."""
        return self.sample_rate or DEFAULT_SAMPLE_RATE

    @property
    def detector(self) -> SpeechDetector:
        return load_detector(self.speech_detector or BUILTIN_DETECTOR_PATH)

    def compute_speech_log_odds(self, samples: Floats, sample_rate: int) -> Floats:
        """Return the speech log odds of each detector step of `samples`, after removing digital silence."""
        return self.detector.compute_log_odds(remove_digital_silence(samples, sample_rate), sample_rate)

    def trim_non_speech(self, samples: Floats, sample_rate: int, log_odds: Floats | None = None) -> Floats:
        """Return `samples` trimmed according to these settings. Pass precomputed `log_odds` to skip the detector."""
        if self.drop_digital_silence or self.drop_other_sounds:
            samples = remove_digital_silence(samples, sample_rate)
        if self.drop_other_sounds:
            speech_log_odds = self.detector.compute_log_odds(samples, sample_rate) if log_odds is None else log_odds
            samples = remove_non_speech_sounds(samples, sample_rate, speech_log_odds)
        return samples if self.margin_ms is None else trim_low_energy_audio(samples, sample_rate, self.margin_ms)


@dataclass(frozen=True)
class ChannelSettings:
    """The amount of channel augmentation that stage 5 applies to the dev set."""

    # number of channels for fitting the mismatch detector and a channel-aware fusion
    random_channel_count: int = keyed_field("random", 200)
    user_count: int = keyed_field("users", 30)  # per row of the report's decision table

    def __post_init__(self) -> None:
        if not 0 <= self.random_channel_count <= 10_000:
            raise SaysoError(f"random must be in the range 0 to 10000, got {self.random_channel_count}.")
        if not 0 <= self.user_count <= 10_000:
            raise SaysoError(f"users must be in the range 0 to 10000, got {self.user_count}.")


@dataclass(frozen=True)
class ScorerSpec:
    type: str  # its name in the registry of sayso.scorers
    settings: ScorerSettings
    norm: NormSettings | None = None

    @property
    def scorer_class(self) -> builtins.type[Scorer]:
        scorer_class = get_scorer_class(self.type)
        assert scorer_class is not None  # validated by build_settings
        return scorer_class


@dataclass(frozen=True)
class SystemSettings:
    audio: AudioSettings = field(default_factory=AudioSettings)
    features: dict[str, FrontEnd] = field(default_factory=dict)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    hmm: HmmSettings | None = None
    scorers: dict[str, ScorerSpec] = field(default_factory=dict)
    fusion: FusionSettings | None = None
    # Run-level settings: a bundle does not store them, and no model depends on them.
    channels: ChannelSettings = field(default_factory=ChannelSettings, repr=False, compare=False)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings, repr=False, compare=False)

    @property
    def is_text_dependent(self) -> bool:
        """Return whether the system has an HMM or a scorer that requires a passphrase."""
        return self.hmm is not None or any(spec.scorer_class.needs_passphrase for spec in self.scorers.values())

    @property
    def has_audio_input(self) -> bool:
        """Return whether all front ends read audio, rather than precomputed vectors from an archive."""
        return not any(isinstance(front_end, ArchiveFrontEnd) for front_end in self.features.values())

    @property
    def spectral_front_ends(self) -> dict[str, SpectralFrontEnd]:
        """Return the frame-level front ends by name, excluding utterance-level embeddings."""
        return {name: front_end for name, front_end in self.features.items() if isinstance(front_end, SpectralFrontEnd)}

    @property
    def network_paths(self) -> dict[str, str]:
        """Return the model path of each ONNX front end, by name."""
        return {
            name: front_end.model for name, front_end in self.features.items() if isinstance(front_end, OnnxFrontEnd)
        }

    def with_files(self, network_paths: Mapping[str, str], noise_directory: str | None) -> SystemSettings:
        """Return a copy with the ONNX model paths and the noise directory replaced."""
        onnx_front_ends = {
            name: replace(front_end, model=network_paths[name])
            for name, front_end in self.features.items()
            if isinstance(front_end, OnnxFrontEnd)
        }
        return replace(
            self,
            features=self.features | onnx_front_ends,
            augment=replace(self.augment, noise_directory=noise_directory),
        )

    def with_detector(self, path: str | None) -> SystemSettings:
        return replace(self, audio=replace(self.audio, speech_detector=path))

    def to_named_blocks(self) -> dict[str, Any]:
        """Return the blocks `features` and `scorers` as they are written in YAML."""
        features = {
            name: {"kind": front_end.kind, **to_keyed_dict(front_end)} for name, front_end in self.features.items()
        }
        scorers = {
            name: {"type": spec.type, **to_keyed_dict(spec.settings), "norm": spec.norm and to_keyed_dict(spec.norm)}
            for name, spec in self.scorers.items()
        }
        return {"features": features, "scorers": scorers}

    def write_yaml(self, directory: Path) -> None:
        """Write all settings except `evaluation` to SETTINGS_FILE in `directory`."""
        values = to_keyed_dict(self) | self.to_named_blocks()
        del values["evaluation"]
        text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
        write_text(directory / SETTINGS_FILE, f"# The settings in force, defaults included.\n{text}")


def load_settings(
    system: str, options: Sequence[str] = (), embedding_model: str | Path | None = None
) -> SystemSettings:
    """Return the settings of `system`, a name or a path, with the `options` overrides applied.

    A name is resolved in the recipe's conf/ directory, then among the built-in systems.
    """
    config = Config()
    config.merge_file(system, [get_recipe_directory() / "conf", get_builtin_recipe_directory() / "conf"])
    embedding_block = config.values.pop("with_embedding", None)
    if embedding_model is not None:
        if not isinstance(embedding_block, dict):
            raise SaysoError(
                f"--embedding-model requires a `with_embedding` block, but system '{system}' has none. "
                "Use text_dependent or text_independent."
            )
        config.merge_values(embedding_block)
        for name, block in embedding_block.get("features", {}).items():
            if block.get("kind") == "onnx":
                config.merge_values({"features": {name: resolve_embedding_model(embedding_model)}})
    for option in options:
        config.apply_override(option)
    return build_settings(config)


def get_recipe_directory() -> Path:
    """Return the directory of the active run.sh, which path.sh exports as SAYSO_RECIPE."""
    return Path(os.environ.get("SAYSO_RECIPE", "."))


def build_settings(config: Config) -> SystemSettings:
    """Return the validated settings of `config`, without unused front ends."""
    blocks = {section: _get_named_blocks(config, section) for section in ("features", "scorers")}
    settings = config.build_settings(SystemSettings, {**config.values, "features": {}, "scorers": {}}, ())
    features = {name: _build_front_end(config, name, block) for name, block in blocks["features"].items()}
    scorers = {name: _build_scorer_spec(config, name, block) for name, block in blocks["scorers"].items()}
    if not scorers:
        config.raise_error(
            ("scorers",),
            "at least one scorer is required, got none. Add one, or inherit from a file in conf/ with `extends`.",
        )

    for index, (name, spec) in enumerate(scorers.items()):
        for dependency, dependency_type in spec.settings.scorer_dependencies.items():
            if dependency not in list(scorers)[:index] or scorers[dependency].type != dependency_type:
                remedy = f"Define it earlier, or remove this scorer with --opt scorers.{name}=null."
                config.raise_error(
                    ("scorers", name), f"requires a scorer of type {dependency_type} named '{dependency}'. {remedy}"
                )

    required_front_ends: dict[ConfigKey, tuple[str, ...]] = {
        ("scorers", name): spec.settings.front_end_names for name, spec in scorers.items()
    }
    if settings.hmm:
        required_front_ends[("hmm",)] = (settings.hmm.features,)
    for key, names in required_front_ends.items():
        for name in names:
            if name not in features:
                config.raise_error(
                    key, f"`features` has no front end '{name}'.{format_suggestion(name, list(features))}"
                )
    if settings.hmm:
        front_end = features[settings.hmm.features]
        if not isinstance(front_end, SpectralFrontEnd) or front_end.vad != "none":
            config.raise_error(
                ("hmm",),
                f"hmm.features must name a spectral front end with `vad: none`, got '{settings.hmm.features}'. "
                "The HMM aligns every frame.",
            )
    used_front_ends = {
        name: front_end
        for name, front_end in features.items()
        if any(name in names for names in required_front_ends.values())
    }
    used_front_ends = {
        name: front_end.resolve_defaults() if isinstance(front_end, OnnxFrontEnd) else front_end
        for name, front_end in used_front_ends.items()
    }
    return replace(settings, features=used_front_ends, scorers=scorers)


def _get_named_blocks(config: Config, section: str) -> dict[str, Any]:
    """Return the user-named blocks of `section`, omitting those set to null."""
    blocks = config.values.get(section) or {}
    config.check_block(blocks, (section,))
    inherited_names = [key[-1] for key in config.origins if key[:-1] in ((section,), ("with_embedding", section))]
    for name, block in blocks.items():
        if not re.fullmatch(r"\w+", str(name), re.ASCII):  # these names become file names
            config.raise_error(
                (section, str(name)), f"the name must contain only letters, digits and _, got {str(name)!r}."
            )
        # A block that only --opt defines, without `kind` or `type`, is treated as a misspelled inherited name.
        if name not in inherited_names and isinstance(block, dict) and not {"kind", "type"} & set(block):
            config.check_keys({name: block}, dict.fromkeys(inherited_names), (section,))
    return {name: block for name, block in blocks.items() if block is not None}


def _build_front_end(config: Config, name: str, block: Any) -> FrontEnd:
    """Return the front end of `block`. Keys of other types are ignored, so that `kind` alone can be overridden."""
    key = ("features", name)
    config.check_keys(
        block,
        dict.fromkeys(["kind", *(name for cls in FRONT_END_CLASSES.values() for name in get_fields_by_key(cls))]),
        key,
    )
    feature_type = str(block.get("kind", "mfcc"))
    if (front_end_class := FRONT_END_CLASSES.get(feature_type.lower())) is None:
        hint = format_suggestion(feature_type, list(FRONT_END_CLASSES))
        config.raise_error((*key, "kind"), f"{feature_type!r} is not one of {', '.join(FRONT_END_CLASSES)}.{hint}")
    # Version 0.2.0 saved the keys of every front end type, and supported only one model family.
    if front_end_class is OnnxFrontEnd and "filters" in block:
        block = {"family": "kaldi", "sample_rate": DEFAULT_SAMPLE_RATE} | block
    return config.build_settings(
        front_end_class, {name: block[name] for name in get_fields_by_key(front_end_class) if name in block}, key
    )


def _build_scorer_spec(config: Config, name: str, block: Any) -> ScorerSpec:
    key = ("scorers", name)
    config.check_block(block, key)
    values = dict(block)
    scorer_type, norm_block = str(values.pop("type", name)), values.pop("norm", None)
    scorer_class = get_scorer_class(scorer_type)
    if scorer_class is None:
        hint = format_suggestion(scorer_type, list_scorer_types()) or f" Valid types: {', '.join(list_scorer_types())}."
        config.raise_error(key, f"unknown scorer type '{scorer_type}'.{hint}")
    norm_settings = None if norm_block is None else config.build_settings(NormSettings, norm_block, (*key, "norm"))
    return ScorerSpec(scorer_type, config.build_settings(scorer_class.Settings, values, key), norm_settings)
