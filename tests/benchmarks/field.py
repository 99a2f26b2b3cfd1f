#!/usr/bin/env python3
"""Measure a bundle's error rates at its default threshold, through the Python API. All rates are percentages.

channels   enrollment and test audio pass through a telephone channel, a codec, noise, etc.
others     the same, with channel types that training does not simulate
padding    enrollment and test audio have one second of zeros or white noise at each end
phrases    passphrases of four concatenated words, against word errors by the target speaker
prompts    enrollment on all of a speaker's words, then a four-word prompt, against word errors and an earlier prompt
synthetic  unseen synthetic speakers say the demo's passphrases, with and without word errors, without pauses
sentences  on a tree with prompts: each test against its transcript, and against the transcript with one word error
word       the passphrase is --word, against each half of it and the same speaker's other words
enrollment one of three enrollment recordings is from a second speaker, who is then tested as an impostor
sounds     non-speech audio, and the set's recordings, against the speech detector
"""

import random
import zlib
from argparse import RawDescriptionHelpFormatter
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
import soxr
from field_channels import SAMPLE_RATE, make_padding_channels, make_seen_channels, make_unseen_channels

from sayso import SaysoError, Verifier
from sayso.core.script import Parser, run_main
from sayso.corpus.synthetic import CorpusSize
from sayso.corpus.synthetic.language import LEXICON
from sayso.corpus.synthetic.sounds import SOUND_GENERATORS, synthesize_non_speech
from sayso.corpus.synthetic.voice import SyntheticVoice
from sayso.io.audio import read_audio
from sayso.io.data.directory import read_data_dir
from sayso.io.trials import TRIAL_TYPES

MAX_TRIALS_PER_USER = {"TC": 3, "IC": 8, "TW": 3}


class OutcomeCounter:
    """Accumulator of trial outcomes. If an enrollment fails, the user's target trials count as rejections."""

    def __init__(self, verifier):
        self.verifier, self.outcomes, self.is_enrolled = verifier, defaultdict(list), False

    def enroll_user(self, recordings, phrase=None, outcome_name="refused", **options):
        phrase = phrase if self.verifier.bundle.text_dependent else None
        try:
            self.verifier.enroll(
                "user", map(to_float_samples, recordings), phrase, rate=SAMPLE_RATE, replace=True, **options
            )
            self.is_enrolled = True
        except SaysoError:
            self.is_enrolled = False
        self.outcomes[outcome_name].append(not self.is_enrolled)

    def run_target_trial(self, audio, **options):
        verdict = (
            self.verifier.verify("user", to_float_samples(audio), rate=SAMPLE_RATE, **options)
            if self.is_enrolled
            else None
        )
        self.outcomes["rejected"].append(not verdict)
        self.outcomes["for the phrase"].append(verdict is not None and verdict.reason == "phrase")

    def run_nontarget_trial(self, outcome_name, audio, **options):
        if self.is_enrolled:
            self.outcomes[outcome_name].append(self.is_accepted(audio, **options))

    def is_accepted(self, audio, **options):
        return (
            self.is_enrolled
            and self.verifier.verify("user", to_float_samples(audio), rate=SAMPLE_RATE, **options).accepted
        )

    def __str__(self):
        return ", ".join(
            f"{outcome_name} {100 * np.mean(values):.2f} of {len(values)}"
            for outcome_name, values in self.outcomes.items()
        )


def to_float_samples(audio):
    return np.asarray(audio, np.float32).clip(-1, 1)


def read_samples(source):
    """Return the samples of the audio file `source`, resampled to SAMPLE_RATE."""
    audio, rate = soundfile.read(source.path_or_command, dtype="float32")
    return soxr.resample(audio, rate, SAMPLE_RATE)


def run_channel_check(channels, verifier, enrollment_data, test_data, args):
    """Yield (label, outcomes) for each (enrollment channel, test channel) pair in `channels`.

    If the set has condition labels, only tests with the condition `recorded` are used.
    """
    trials = test_data.load_trials()
    condition_by_test = test_data.load_labels().get("condition", {})
    rng = random.Random(0)
    selected_models = set(rng.sample(sorted(enrollment_data.models), min(args.users, len(enrollment_data.models))))
    trial_types = (
        np.where(trials.target, "TC", "IC") if trials.trial_type is None else np.array(TRIAL_TYPES)[trials.trial_type]
    )
    tests_by_model_and_type = defaultdict(list)
    for row in np.flatnonzero(
        np.isin(trials.models, list(selected_models))[trials.model] & np.isin(trial_types, list(MAX_TRIALS_PER_USER))
    ):
        if condition_by_test.get(utterance := trials.tests[trials.test[row]], "recorded") == "recorded":
            tests_by_model_and_type[trials.models[trials.model[row]], str(trial_types[row])].append(utterance)
    tests_by_model_and_type = {
        key: rng.sample(utterances, min(len(utterances), MAX_TRIALS_PER_USER[key[1]]))
        for key, utterances in sorted(tests_by_model_and_type.items())
    }

    def apply_channel(data, utterance, channel):
        return channel(read_samples(data.audio[utterance]), np.random.default_rng(zlib.crc32(utterance.encode())))

    for label, (enrollment_channel, test_channel) in channels.items():
        counter = OutcomeCounter(verifier)
        for model in sorted(selected_models):
            utterances = enrollment_data.models[model]
            counter.enroll_user(
                [apply_channel(enrollment_data, utterance, enrollment_channel) for utterance in utterances],
                enrollment_data.text and enrollment_data.text[utterances[0]],
            )
            for utterance in tests_by_model_and_type.get((model, "TC"), ()):
                counter.run_target_trial(apply_channel(test_data, utterance, test_channel))
            for trial_type, outcome_name in (("IC", "impostor"), ("TW", "wrong phrase")):
                for utterance in tests_by_model_and_type.get((model, trial_type), ()):
                    counter.run_nontarget_trial(outcome_name, apply_channel(test_data, utterance, test_channel))
        yield label, counter


def group_audio_by_speaker_and_word(enrollment_data):
    """Return the audio sources of `enrollment_data` as {speaker: {word: [source, ...]}}."""
    audio_by_speaker = defaultdict(lambda: defaultdict(list))
    for utterance, speaker in enrollment_data.speaker_by_utterance.items():
        audio_by_speaker[speaker][enrollment_data.text[utterance]].append(enrollment_data.audio[utterance])
    return {speaker: dict(words) for speaker, words in audio_by_speaker.items()}


def concatenate_words(audio_by_word, words, repetition_index, rng):
    """Return one repetition of each of `words`, trimmed to speech and concatenated with short random pauses."""
    segments = []
    for word in words:
        audio = read_samples(audio_by_word[word][repetition_index])
        energy = np.convolve(np.diff(audio, prepend=0) ** 2, np.ones(400), "same")
        noise_floor = np.percentile(energy, 10) + 1e-12
        high_energy_indices = np.flatnonzero(
            energy > max(noise_floor * (energy.max() / noise_floor) ** 0.3, energy.max() / 2000)
        )
        start = max(high_energy_indices[0] - rng.randrange(480, 1600), 0)
        segment = audio[start : high_energy_indices[-1] + rng.randrange(480, 1600)]
        edge_distances = np.minimum(np.arange(len(segment)), np.arange(len(segment))[::-1])
        segments.append(segment * (edge_distances / 80).clip(0, 1))
    return np.concatenate(segments)


def generate_word_errors(words, vocabulary, rng):
    """Return a copy of `words` with one error, for each error type. New words are drawn from `vocabulary`."""
    word_index, pair_index = rng.randrange(len(words)), rng.randrange(len(words) - 1)
    other_word = rng.choice(sorted(set(vocabulary) - set(words)))
    words_by_error_type = {
        "one word wrong": [*words[:word_index], other_word, *words[word_index + 1 :]],
        "two words swapped": [*words[:pair_index], words[pair_index + 1], words[pair_index], *words[pair_index + 2 :]],
        "one word missing": [*words[:word_index], *words[word_index + 1 :]],
        "one word added": [*words[: pair_index + 1], other_word, *words[pair_index + 1 :]],
    }
    return {
        error_type: modified_words
        for error_type, modified_words in words_by_error_type.items()
        if modified_words != words
    }


def run_phrase_trials(counter, audio_by_speaker, speaker, words, rng, **options):
    """Run one target trial, up to four word-error trials and up to four impostor trials.

    All use the fourth repetition, which is not in the enrollment.
    """
    audio_by_word = audio_by_speaker[speaker]
    counter.run_target_trial(concatenate_words(audio_by_word, words, 3, rng), **options)
    for error_type, modified_words in generate_word_errors(words, audio_by_word, rng).items():
        counter.run_nontarget_trial(error_type, concatenate_words(audio_by_word, modified_words, 3, rng), **options)
    impostors = [
        impostor
        for impostor in audio_by_speaker
        if impostor != speaker and audio_by_speaker[impostor].keys() >= set(words)
    ]
    for impostor in rng.sample(impostors, min(4, len(impostors))):
        counter.run_nontarget_trial("impostor", concatenate_words(audio_by_speaker[impostor], words, 3, rng), **options)


def cycle_speakers(audio_by_speaker, user_count):
    """Return `user_count` speakers, cycling through those that have at least five words."""
    eligible_speakers = [speaker for speaker, words in audio_by_speaker.items() if len(words) >= 5]
    return [eligible_speakers[user_index % len(eligible_speakers)] for user_index in range(user_count)]


def run_phrases_check(verifier, enrollment_data, test_data, args):
    audio_by_speaker = group_audio_by_speaker_and_word(enrollment_data)
    rng = random.Random(0)
    counter = OutcomeCounter(verifier)
    for speaker in cycle_speakers(audio_by_speaker, args.users):
        words = rng.sample(sorted(audio_by_speaker[speaker]), 4)
        counter.enroll_user(
            [
                concatenate_words(audio_by_speaker[speaker], words, repetition_index, rng)
                for repetition_index in range(3)
            ],
            " ".join(words),
        )
        run_phrase_trials(counter, audio_by_speaker, speaker, words, rng)
    yield "four words", counter


def run_prompts_check(verifier, enrollment_data, test_data, args):
    audio_by_speaker = group_audio_by_speaker_and_word(enrollment_data)
    rng = random.Random(0)
    counter = OutcomeCounter(verifier)
    for speaker, speaker_users in groupby(sorted(cycle_speakers(audio_by_speaker, args.users))):
        audio_by_word = audio_by_speaker[speaker]
        word_orders = [rng.sample(sorted(audio_by_word), len(audio_by_word)) for _ in range(3)]
        recordings = [
            concatenate_words(audio_by_word, word_order, repetition_index, rng)
            for repetition_index, word_order in enumerate(word_orders)
        ]
        counter.enroll_user(recordings, texts=[" ".join(word_order) for word_order in word_orders])
        for _ in speaker_users:
            words, earlier_words = rng.sample(sorted(audio_by_word), 4), rng.sample(sorted(audio_by_word), 4)
            run_phrase_trials(counter, audio_by_speaker, speaker, words, rng, prompt=" ".join(words))
            if earlier_words != words:
                counter.run_nontarget_trial(
                    "an earlier prompt", concatenate_words(audio_by_word, earlier_words, 3, rng), prompt=" ".join(words)
                )
    yield "prompted", counter


def run_synthetic_check(verifier, enrollment_data, test_data, args):
    phrases, rng, counter = sorted(set(enrollment_data.text.values())), random.Random(0), OutcomeCounter(verifier)
    mean_seconds, synthesis_rng = CorpusSize().seconds, np.random.default_rng(1 << 20)

    def synthesize_words(voice, words):
        pronunciations = [LEXICON[word][0] for word in words]
        duration_seconds = mean_seconds * (0.2 + 0.8 * len(words) / len(phrase))
        session = voice.sample_session(synthesis_rng)
        speech = session.synthesize_speech(pronunciations, duration_seconds, bundle_sample_rate, synthesis_rng)
        return soxr.resample(speech.samples, bundle_sample_rate, SAMPLE_RATE)

    bundle_sample_rate = verifier.bundle.sample_rate
    for user_index in range(args.users):
        voice, impostor_voice = (SyntheticVoice.sample_speaker("fm"[user_index % 2], synthesis_rng) for _ in range(2))
        phrase = phrases[user_index % len(phrases)].split()
        counter.enroll_user([synthesize_words(voice, phrase) for _ in range(3)], " ".join(phrase))
        counter.run_target_trial(synthesize_words(voice, phrase))
        for error_type, words in generate_word_errors(phrase, LEXICON, rng).items():
            counter.run_nontarget_trial(error_type, synthesize_words(voice, words))
        counter.run_nontarget_trial("impostor", synthesize_words(impostor_voice, phrase))
    yield "synthetic", counter


def run_sentences_check(verifier, enrollment_data, test_data, args):
    """Yield the outcomes of trials whose prompt has one word error.

    The audio is unmodified, so a word deleted from the prompt counts as a word added to the speech, and vice versa.
    """
    rng, counter, words_by_speaker_and_audio = random.Random(0), OutcomeCounter(verifier), defaultdict(dict)
    vocabulary = {word for text in enrollment_data.text.values() for word in text.split()}
    inverse_error_types = {"one word missing": "one word added", "one word added": "one word missing"}
    for utterance, speaker in test_data.speaker_by_utterance.items():
        if len(words := test_data.text[utterance].split()) > 2:
            # Keyed by audio source, because a recording is listed once for each of its prompts.
            words_by_speaker_and_audio[speaker][test_data.audio[utterance]] = words
    for utterances in list(enrollment_data.models.values())[: args.users]:
        counter.enroll_user(
            [read_samples(enrollment_data.audio[utterance]) for utterance in utterances],
            texts=[enrollment_data.text[utterance] for utterance in utterances],
        )
        words_by_audio = words_by_speaker_and_audio[enrollment_data.speaker_by_utterance[utterances[0]]]
        for source, words in list(words_by_audio.items())[: MAX_TRIALS_PER_USER["TC"]]:
            audio = read_samples(source)
            counter.run_target_trial(audio, prompt=" ".join(words))
            for error_type, claim in generate_word_errors(words, vocabulary, rng).items():
                counter.run_nontarget_trial(
                    inverse_error_types.get(error_type, error_type), audio, prompt=" ".join(claim)
                )
    yield "sentences", counter


def run_word_check(verifier, enrollment_data, test_data, args):
    audio_by_speaker, counter = group_audio_by_speaker_and_word(enrollment_data), OutcomeCounter(verifier)
    eligible_audio = [audio_by_word for audio_by_word in audio_by_speaker.values() if args.word in audio_by_word]
    for audio_by_word in eligible_audio[: args.users]:
        *enrollment_recordings, test_recording = (read_samples(source) for source in audio_by_word[args.word][:4])
        counter.enroll_user(enrollment_recordings, args.word)
        counter.run_target_trial(test_recording)
        energy = np.cumsum(np.diff(test_recording, prepend=0) ** 2)
        for outcome_name, half in zip(
            ("first half", "second half"), np.split(test_recording, [energy.searchsorted(energy[-1] / 2)])
        ):
            counter.run_nontarget_trial(outcome_name, half)
        for other_word in sorted(audio_by_word.keys() - {args.word}):
            for source in audio_by_word[other_word][:2]:
                counter.run_nontarget_trial(other_word, read_samples(source))
    yield args.word, counter


def run_enrollment_check(verifier, enrollment_data, test_data, args):
    audio_by_speaker = group_audio_by_speaker_and_word(enrollment_data)
    rng = random.Random(0)
    counter = OutcomeCounter(verifier)
    speaker_word_pairs = [(speaker, word) for speaker, words in audio_by_speaker.items() for word in words]
    for speaker, word in rng.sample(speaker_word_pairs, min(args.users, len(speaker_word_pairs))):
        recordings = [read_samples(source) for source in audio_by_speaker[speaker][word][:3]]
        counter.enroll_user(recordings, word)
        impostors = [name for name, other_word in speaker_word_pairs if other_word == word and name != speaker]
        impostor_sources = audio_by_speaker[rng.choice(impostors)][word]
        counter.enroll_user(
            [*recordings[:2], read_samples(impostor_sources[0])], word, outcome_name="refused with a second speaker"
        )
        counter.outcomes["second speaker"].append(counter.is_accepted(read_samples(impostor_sources[1])))
    yield "enrollment", counter


def run_non_speech_check(verifier, enrollment_data, test_data, args):
    rng, durations = np.random.default_rng(0), [1 + index % 3 for index in range(30)]  # seconds
    recordings_by_label = {
        "synthetic": [
            synthesize_non_speech(sound_type, seed, SAMPLE_RATE, duration)
            for sound_type in SOUND_GENERATORS
            for seed, duration in enumerate(durations, 1000)
        ],
        **{
            name: [np.roll(samples, rng.integers(len(samples)))[: duration * SAMPLE_RATE] for duration in durations]
            for name, samples in read_noises(args).items()
        },
        "speech": [read_samples(source) for source in enrollment_data.audio.values()],
    }
    detector = verifier.bundle.system.settings.audio.detector
    for label, recordings in recordings_by_label.items():
        counter = OutcomeCounter(verifier)
        counter.outcomes["taken for speech"] = speech_flags = [
            detector.contains_speech(detector.compute_log_odds(recording, SAMPLE_RATE)) for recording in recordings
        ]
        for utterances in (
            list(enrollment_data.models.values())[:: max(1, len(enrollment_data.models) // 30)]
            if label != "speech"
            else ()
        ):
            counter.enroll_user(
                [read_samples(enrollment_data.audio[name]) for name in utterances],
                enrollment_data.text and enrollment_data.text[utterances[0]],
            )
            counter.outcomes["accepted"] += [
                is_speech and counter.is_accepted(recording) for recording, is_speech in zip(recordings, speech_flags)
            ]
        counter.outcomes.pop("refused", None)
        yield label, counter


def read_noises(args):
    return {path.stem: read_audio(path, SAMPLE_RATE).samples for path in args.noises}


CHECKS = {
    "channels": lambda *check_args: run_channel_check(make_seen_channels(), *check_args),
    "others": lambda *check_args: run_channel_check(make_unseen_channels(read_noises(check_args[-1])), *check_args),
    "padding": lambda *check_args: run_channel_check(make_padding_channels(), *check_args),
    "phrases": run_phrases_check,
    "prompts": run_prompts_check,
    "synthetic": run_synthetic_check,
    "sentences": run_sentences_check,
    "word": run_word_check,
    "enrollment": run_enrollment_check,
    "sounds": run_non_speech_check,
}


def main():
    parser = Parser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("tree", type=Path, help="a data tree of plain audio files")
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    parser.add_argument("--set", default="dev", help="the set to measure (default: dev; use eval for reporting)")
    parser.add_argument("--users", type=int, default=150, metavar="N")
    parser.add_argument("--word", default="left", help="the passphrase of the `word` check (default: %(default)s)")
    parser.add_argument(
        "--noises", nargs="+", default=[], type=Path, metavar="FILE", help="background noise recordings"
    )
    args = parser.parse_args()
    enrollment_data, test_data = (read_data_dir(args.tree / f"{args.set}_{role}") for role in ("enroll", "test"))
    with TemporaryDirectory() as store_directory:
        verifier = Verifier(args.bundle, store_directory)
        for check in args.checks:
            for label, counter in CHECKS[check](verifier, enrollment_data, test_data, args):
                print(f"{label:26}{counter}", flush=True)


if __name__ == "__main__":
    run_main(main)
