from collections import Counter
from itertools import product

import numpy as np
import pytest

from sayso.core.errors import SaysoError
from sayso.corpus.protocol import (
    ProtocolSettings,
    choose_set_size,
    clear_unusable_sessions,
    make_protocol,
    split_speakers,
)
from sayso.corpus.utterance import Utterance, drop_duplicate_and_unreadable_utterances
from sayso.io.trials import TRIAL_TYPES


def make_utterances(
    speaker_count=6,
    phrase_count=3,
    repetition_count=6,
    repetitions_per_session=2,
    get_gender=lambda speaker: "fm"[speaker % 2],
):
    return [
        Utterance(
            f"s{speaker}-{phrase}-{repetition}",
            "",
            f"s{speaker}",
            f"phrase {phrase}",
            get_gender(speaker),
            str(repetition // repetitions_per_session) if repetitions_per_session else "",
        )
        for speaker, phrase, repetition in product(range(speaker_count), range(phrase_count), range(repetition_count))
    ]


def list_trials(protocol):
    trials = protocol.trials
    trial_types = (
        [None] * len(trials)
        if trials.trial_type is None
        else [TRIAL_TYPES[type_index] for type_index in trials.trial_type]
    )
    return [
        (*trials.format_name(row).split(), bool(trials.target[row]), trial_types[row]) for row in range(len(trials))
    ]


def enumerate_allowed_trials(protocol, utterances):
    enrolled = set(protocol.enrollment())
    for (model, enrollment), test in product(protocol.models.items(), set(utterances) - enrolled):
        same_speaker, same_phrase = enrollment[0].speaker == test.speaker, enrollment[0].text == test.text
        same_session = same_speaker and test.session and test.session in {utterance.session for utterance in enrollment}
        if enrollment[0].gender == test.gender and not same_session:
            yield model, test.id, same_speaker and same_phrase, "IT"[same_speaker] + "WC"[same_phrase]


@pytest.mark.parametrize("repetitions_per_session", [0, 1, 2])
def test_make_protocol_includes_all_allowed_trials_below_max_trials(repetitions_per_session):
    rng = np.random.default_rng(repetitions_per_session)
    utterances = [
        utterance
        for utterance in make_utterances(speaker_count=14, repetitions_per_session=repetitions_per_session)
        if rng.random() < 0.85
    ]
    protocol = make_protocol("dev", utterances, ProtocolSettings())
    assert list_trials(protocol) == sorted(enumerate_allowed_trials(protocol, utterances))
    assert {trial_type for *_, trial_type in list_trials(protocol)} == set(TRIAL_TYPES)
    assert all(
        len(enrollment) == 3 == 3 * len({(utterance.speaker, utterance.text) for utterance in enrollment})
        for enrollment in protocol.models.values()
    )


def test_make_protocol_samples_max_trials_distinct_trials_with_all_targets():
    utterances = make_utterances(speaker_count=20)
    protocol = make_protocol("dev", utterances, ProtocolSettings(max_trials=900))
    trials, allowed = list_trials(protocol), set(enumerate_allowed_trials(protocol, utterances))
    assert len(set(trials)) == len(trials) == 900 and set(trials) < allowed
    assert sum(trial[2] for trial in trials) == sum(trial[2] for trial in allowed)
    impostor_counts = Counter(model for model, _, _, trial_type in trials if trial_type == "IC")
    assert len(impostor_counts) == 60 and max(impostor_counts.values()) - min(impostor_counts.values()) <= 2


def test_make_protocol_depends_on_seed_but_not_input_order():
    utterances, settings = make_utterances(), ProtocolSettings(max_trials=100)
    expected = list_trials(make_protocol("dev", utterances, settings))
    assert list_trials(make_protocol("dev", utterances[::-1], settings)) == expected
    assert list_trials(make_protocol("dev", utterances, ProtocolSettings(max_trials=100, seed=1))) != expected


def test_make_protocol_ignores_phrase_when_text_independent():
    protocol = make_protocol(
        "dev",
        make_utterances(repetitions_per_session=0),
        ProtocolSettings(is_text_dependent=False, utterances_per_model=8),
    )
    assert [len(enrollment) for enrollment in protocol.models.values()] == [8] * 6
    assert all(
        target == (model[:2] == test[:2]) and trial_type is None
        for model, test, target, trial_type in list_trials(protocol)
    )
    assert protocol.trials.target.sum() == 6 * 10


def test_make_protocol_ignores_phrase_case_and_punctuation():
    texts = ["Open up.", "OPEN UP", "open up", "open, up!"]
    utterances = [
        Utterance(f"{speaker}-{index}", "", speaker, text) for speaker in "ab" for index, text in enumerate(texts)
    ]
    assert Counter(
        trial_type for *_, trial_type in list_trials(make_protocol("dev", utterances, ProtocolSettings()))
    ) == {
        "TC": 2,
        "IC": 2,
    }


def test_make_protocol_reduces_enrollment_size_given_few_repetitions(caplog):
    protocol = make_protocol("dev", make_utterances(repetition_count=2, repetitions_per_session=0), ProtocolSettings())
    assert {len(enrollment) for enrollment in protocol.models.values()} == {
        1
    } and "enrollment size to 1 from 3" in caplog.text


def test_make_protocol_crosses_genders_without_same_gender_impostors(caplog):
    assert "IC" in {
        trial_type
        for *_, trial_type in list_trials(make_protocol("dev", make_utterances(speaker_count=2), ProtocolSettings()))
    }
    assert "cross genders" in caplog.text


def test_clear_unusable_sessions_clears_single_sessions_with_warning(caplog):
    assert clear_unusable_sessions(make_utterances()) == make_utterances()
    assert (
        not any(utterance.session for utterance in clear_unusable_sessions(make_utterances(repetitions_per_session=99)))
        and "optimistic" in caplog.text
    )


def test_split_speakers_returns_disjoint_gender_stratified_sets():
    utterances = make_utterances(speaker_count=60, get_gender=lambda speaker: "fmm"[speaker % 3])
    size = choose_set_size(utterances, ProtocolSettings(), set_count=2, min_speaker_count=2, max_speaker_count=200)
    sets = split_speakers(utterances, {"dev": size, "eval": size}, ProtocolSettings())
    speakers = {name: {utterance.speaker: utterance.gender for utterance in members} for name, members in sets.items()}
    assert len(set().union(*speakers.values())) == sum(map(len, speakers.values())) == 60
    assert Counter(speakers["dev"].values()) == Counter(speakers["eval"].values()) == {"f": 4, "m": 8}


def test_split_speakers_assigns_speakers_without_repetitions_to_train():
    utterances = [
        utterance
        for utterance in make_utterances(speaker_count=12)
        if utterance.speaker in ("s1", "s2", "s3") or utterance.id.endswith("-0")
    ]
    dev_utterances = split_speakers(utterances, {"dev": 3}, ProtocolSettings())["dev"]
    assert {utterance.speaker for utterance in dev_utterances} == {"s1", "s2", "s3"}
    with pytest.raises(SaysoError, match=r"4 speakers are required who recorded the same phrase .* only 3 of 12"):
        split_speakers(utterances, {"dev": 2, "eval": 2}, ProtocolSettings())


def test_deduplication_drops_duplicate_and_unreadable_utterances(caplog):
    original, distinct, duplicate, unreadable = make_utterances()[:4]
    assert drop_duplicate_and_unreadable_utterances(
        [original, distinct, duplicate, unreadable], [np.ones(3), np.ones(4), np.ones(3), SaysoError("d.wav: cut off")]
    ) == [original, distinct]
    assert f"{duplicate.id} = {original.id}" in caplog.text and "d.wav: cut off" in caplog.text


def test_prompted_protocol_labels_matching_and_substituted_prompts():
    rng, words = np.random.default_rng(0), ["a", "b", "c", "d", "e"]
    utterances = [
        Utterance(f"{speaker}{repetition}", f"{speaker}{repetition}.wav", speaker, " ".join(rng.permutation(words)))
        for speaker in "pqrs"
        for repetition in range(6)
    ]
    protocol = make_protocol("dev", utterances, ProtocolSettings(is_text_dependent=False, is_prompted=True))
    models, trials = list(protocol.models.values()), protocol.trials
    assert len(models) == 4 and set(trials.trial_type) == {0, 1, 2, 3}
    for model, test, trial_type in zip(trials.model, trials.test, trials.trial_type):
        test_utterance = protocol.tests[test]
        substitution_count = sum(
            spoken_word != prompted_word
            for spoken_word, prompted_word in zip(
                test_utterance.text.split(), test_utterance.prompt.split(), strict=True
            )
        )
        assert (
            TRIAL_TYPES[trial_type]
            == "IT"[test_utterance.speaker == models[model][0].speaker] + "CW"[substitution_count]
        )
        assert test_utterance.audio not in [utterance.audio for utterance in models[model]]
