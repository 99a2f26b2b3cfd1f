"""Protocol generation: speaker splits, enrollment selection and trial lists."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sayso.core.arrays import Ints, renumber_labels
from sayso.core.errors import SaysoError
from sayso.corpus.prompted import add_prompts
from sayso.corpus.trials import TrialSideCodes, sample_trials
from sayso.corpus.utterance import Utterance
from sayso.io.lexicon import fold_text
from sayso.io.trials import TRIAL_TYPES, Trials

log = logging.getLogger("sayso")

MIN_SPEAKERS_PER_SET = 2  # one target and one impostor
PREFERRED_SPEAKERS_PER_SET = 10  # two for each of fusion's five folds


@dataclass(frozen=True)
class ProtocolSettings:
    is_text_dependent: bool = True  # each model has one phrase
    utterances_per_model: int = 3  # reduced if the corpus has too few repetitions
    max_trials: int = 500_000  # per set
    trial_types: tuple[str, ...] = TRIAL_TYPES
    seed: int = 0
    is_prompted: bool = False  # text-independent models: each test has a matching or mismatched prompt


@dataclass(frozen=True)
class CorpusProtocol:
    """One evaluation set: the contents of SET_enroll and SET_test."""

    models: dict[str, list[Utterance]]
    tests: list[Utterance]
    trials: Trials

    def enrollment(self) -> list[Utterance]:
        """Return the enrollment utterances of all models."""
        return [utterance for utterances in self.models.values() for utterance in utterances]

    def utterances(self) -> list[Utterance]:
        """Return the enrollment utterances followed by the test utterances."""
        return self.enrollment() + self.tests


def make_protocol(set_name: str, utterances: Sequence[Utterance], settings: ProtocolSettings) -> CorpusProtocol:
    """Return a protocol with one model per speaker and phrase that has an utterance left for testing.

    No utterance is used for both enrollment and testing. `set_name` appears in messages only.
    """
    rng = np.random.default_rng(settings.seed)
    utterances = sorted(utterances, key=lambda utterance: utterance.id)
    eligible_count = len(find_eligible_speakers(utterances, settings))
    enrollment_size = choose_enrollment_size(
        utterances, settings, max(min(eligible_count, PREFERRED_SPEAKERS_PER_SET), eligible_count // 10)
    )
    if enrollment_size < settings.utterances_per_model:
        log.warning(
            "The %s set has too few repetitions: reducing the enrollment size to %d from %d.",
            set_name,
            enrollment_size,
            settings.utterances_per_model,
        )
    # All phrases of a speaker use one session order, so the same sessions remain for testing.
    session_codes = _encode_values(map(_get_session_key, utterances))
    rank_by_id = dict(
        zip((utterance.id for utterance in utterances), rng.permutation(len(utterances))[session_codes].tolist())
    )

    models: dict[str, list[Utterance]] = {}
    for repetitions in _group_repetitions(utterances, settings.is_text_dependent):
        if _count_enrollable(repetitions) >= enrollment_size:
            repetitions.sort(key=lambda utterance: rank_by_id[utterance.id])
            models[f"{repetitions[0].speaker}-model{len(models):05d}"] = _select_enrollment(
                repetitions, enrollment_size
            )
    if not models:
        raise make_speaker_count_error(f"For {set_name}", utterances, settings, MIN_SPEAKERS_PER_SET)
    models = dict(sorted(models.items()))
    enrolled_ids = {utterance.id for repetitions in models.values() for utterance in repetitions}
    tests = [utterance for utterance in utterances if utterance.id not in enrolled_ids]
    if settings.is_prompted:
        tests = add_prompts(tests, rng, include_wrong_prompts="TW" in settings.trial_types)

    model_side, test_side = _encode_trial_sides(list(models.values()), tests, settings.is_text_dependent)
    model_indices, test_indices, type_indices = sample_trials(
        model_side, test_side, settings.trial_types, settings.max_trials, rng
    )
    if TRIAL_TYPES.index("IC") not in type_indices and test_side.gender.any():
        log.warning("The %s set has no same-gender impostor trials, so its trials cross genders.", set_name)
        model_side, test_side = (replace(side, gender=0 * side.gender) for side in (model_side, test_side))
        model_indices, test_indices, type_indices = sample_trials(
            model_side, test_side, settings.trial_types, settings.max_trials, rng
        )
    is_target = type_indices == TRIAL_TYPES.index("TC")
    if is_target.all() or not is_target.any():
        missing_class = "non-target" if is_target.any() else "target"
        raise SaysoError(
            f"The {set_name} set would have no {missing_class} trials. Add speakers to it, or increase --max-trials "
            f"(currently {settings.max_trials})."
        )

    model_ids = list(models)
    used_models, model_indices = renumber_labels(model_indices)
    used_tests, test_indices = renumber_labels(test_indices)
    models = {model_ids[index]: models[model_ids[index]] for index in used_models}
    tests = [tests[index] for index in used_tests]
    trial_types = type_indices.astype(np.int8) if settings.is_text_dependent or settings.is_prompted else None
    test_ids = [utterance.id for utterance in tests]
    trials = Trials(
        list(models), test_ids, model_indices.astype(np.int32), test_indices.astype(np.int32), is_target, trial_types
    )
    return CorpusProtocol(models, tests, trials)


def split_speakers(
    utterances: Sequence[Utterance], sizes: dict[str, int], settings: ProtocolSettings
) -> dict[str, list[Utterance]]:
    """Return the utterances by set name, with `sizes[name]` eligible speakers per set, stratified by gender.

    The remaining speakers are assigned to `train`.
    """
    sizes = {name: size for name, size in sizes.items() if size}
    required_count = sum(sizes.values())
    eligible_speakers = find_eligible_speakers(
        utterances, settings, choose_enrollment_size(utterances, settings, required_count)
    )
    if len(eligible_speakers) < required_count:
        raise make_speaker_count_error(f"For {' and '.join(sizes)}", utterances, settings, required_count)

    gender_by_speaker = {utterance.speaker: utterance.gender for utterance in utterances}
    candidates = [
        eligible_speakers[index] for index in np.random.default_rng(settings.seed).permutation(len(eligible_speakers))
    ]
    candidates.sort(key=lambda speaker: gender_by_speaker[speaker])
    set_by_speaker = {}
    for name, size in sizes.items():
        set_by_speaker.update(
            {candidates[(2 * sample_index + 1) * len(candidates) // (2 * size)]: name for sample_index in range(size)}
        )
        candidates = [speaker for speaker in candidates if speaker not in set_by_speaker]
    sets: dict[str, list[Utterance]] = {name: [] for name in ("train", *sizes)}
    for utterance in utterances:
        sets[set_by_speaker.get(utterance.speaker, "train")].append(utterance)
    return sets


def choose_set_size(
    utterances: Sequence[Utterance],
    settings: ProtocolSettings,
    set_count: int,
    min_speaker_count: int,
    max_speaker_count: int,
) -> int:
    """Return the speaker count for each of `set_count` sets.

    This is a fifth of all speakers, or fewer if that allows a larger enrollment size. In a small corpus it is up to a
    third.
    """
    speaker_count = len({utterance.speaker for utterance in utterances})
    min_speaker_count = max(
        min_speaker_count,
        min(
            PREFERRED_SPEAKERS_PER_SET,
            speaker_count // 3,
            len(find_eligible_speakers(utterances, settings)) // set_count,
        ),
    )
    preferred_count = min(speaker_count // 5, max_speaker_count)
    enrollment_size = choose_enrollment_size(
        utterances, settings, set_count * max(min_speaker_count, preferred_count // 4)
    )
    return max(
        min_speaker_count,
        min(preferred_count, len(find_eligible_speakers(utterances, settings, enrollment_size)) // set_count),
    )


def find_eligible_speakers(
    utterances: Sequence[Utterance], settings: ProtocolSettings, enrollment_size: int = 1
) -> list[str]:
    """Return the sorted speakers who can enroll with `enrollment_size` utterances and still have a target trial."""
    groups = _group_repetitions(utterances, settings.is_text_dependent)
    return sorted(
        {repetitions[0].speaker for repetitions in groups if _count_enrollable(repetitions) >= enrollment_size}
    )


def choose_enrollment_size(utterances: Sequence[Utterance], settings: ProtocolSettings, speaker_count: int) -> int:
    """Return the largest enrollment size up to utterances_per_model that `speaker_count` speakers support."""
    sizes = range(settings.utterances_per_model, 1, -1)
    return next((size for size in sizes if len(find_eligible_speakers(utterances, settings, size)) >= speaker_count), 1)


def make_speaker_count_error(
    message_prefix: str, utterances: Sequence[Utterance], settings: ProtocolSettings, required_count: int
) -> SaysoError:
    """Return the error for `utterances` having fewer than `required_count` eligible speakers."""
    content = "the same phrase" if settings.is_text_dependent else "speech"
    repetition_condition = "in two sessions" if any(utterance.session for utterance in utterances) else "at least twice"
    remedy = " If the recordings are free speech, treat them as text-independent." if settings.is_text_dependent else ""
    return SaysoError(
        f"{message_prefix}, {required_count} speakers are required who recorded {content} {repetition_condition}, for "
        f"enrollment and testing, but only {len(find_eligible_speakers(utterances, settings))} of "
        f"{len({utterance.speaker for utterance in utterances})} did. Add speakers or repetitions.{remedy}"
    )


def clear_unusable_sessions(utterances: Sequence[Utterance]) -> Sequence[Utterance]:
    """Return `utterances`, with sessions cleared if no speaker has two: no cross-session target trial exists then."""
    speaker_sessions = {(utterance.speaker, utterance.session) for utterance in utterances if utterance.session}
    if not speaker_sessions or len(speaker_sessions) > len({speaker for speaker, _ in speaker_sessions}):
        return utterances
    log.warning("No speaker has two sessions, so target trials are same-session. Error rates will be optimistic.")
    return [replace(utterance, session="") for utterance in utterances]


def _get_session_key(utterance: Utterance) -> tuple[str, str]:
    """Return the session key of `utterance`. An unknown session is treated as unique to the utterance."""
    return (utterance.speaker, utterance.session) if utterance.session else ("", utterance.id)


def _get_phrase_keys(utterances: Sequence[Utterance], text_dependent: bool) -> list[str]:
    key_by_text = {
        text: fold_text(text) if text_dependent else "" for text in {utterance.text for utterance in utterances}
    }
    return [key_by_text[utterance.text] for utterance in utterances]


def _group_repetitions(utterances: Sequence[Utterance], text_dependent: bool) -> Iterable[list[Utterance]]:
    """Return `utterances` grouped by speaker and phrase."""
    groups = defaultdict(list)
    for utterance, phrase in zip(utterances, _get_phrase_keys(utterances, text_dependent)):
        groups[utterance.speaker, phrase].append(utterance)
    return groups.values()


def _count_enrollable(repetitions: Sequence[Utterance]) -> int:
    """Return how many of `repetitions` can be enrolled if one entire session is reserved for testing."""
    return len(repetitions) - min(Counter(map(_get_session_key, repetitions)).values())


def _select_enrollment(repetitions: Sequence[Utterance], enrollment_size: int) -> list[Utterance]:
    """Return the first `enrollment_size` of `repetitions`, skipping the last session that is not needed for them."""
    session_sizes = Counter(map(_get_session_key, repetitions))
    test_session = next(
        session for session in reversed(session_sizes) if len(repetitions) - session_sizes[session] >= enrollment_size
    )
    return sorted(
        [utterance for utterance in repetitions if _get_session_key(utterance) != test_session][:enrollment_size],
        key=lambda utterance: utterance.id,
    )


def _encode_values(values: Iterable[Hashable]) -> Ints:
    code_by_value: dict[Hashable, int] = {}
    return np.array([code_by_value.setdefault(value, len(code_by_value)) for value in values], np.int64)


def _encode_trial_sides(
    models: list[list[Utterance]], tests: list[Utterance], text_dependent: bool
) -> tuple[TrialSideCodes, TrialSideCodes]:
    """Return the TrialSideCodes of `models` and of `tests`."""
    utterances = [repetitions[0] for repetitions in models] + tests
    speaker_codes = _encode_values(utterance.speaker for utterance in utterances)
    has_wrong_prompt = (bool(utterance.prompt) and utterance.prompt != utterance.text for utterance in utterances)
    phrase_codes = _encode_values(zip(_get_phrase_keys(utterances, text_dependent), has_wrong_prompt))
    gender_codes = _encode_values(utterance.gender for utterance in utterances)
    speaker_phrase_codes = _encode_values(zip(speaker_codes.tolist(), phrase_codes.tolist()))
    session_codes = _encode_values(
        map(_get_session_key, [utterance for repetitions in models for utterance in repetitions] + tests)
    )

    def make_side(rows: slice, side_sessions: Ints) -> TrialSideCodes:
        return TrialSideCodes(
            speaker_codes[rows], phrase_codes[rows], gender_codes[rows], speaker_phrase_codes[rows], side_sessions
        )

    return (
        make_side(slice(len(models)), session_codes[: -len(tests)].reshape(len(models), -1)),
        make_side(slice(len(models), None), session_codes[-len(tests) :, None]),
    )
