#!/usr/bin/env python3
"""Measure the error counts of `identify` on a labeled set, and its single-core latency with many users.

Every second speaker of the set enrolls one model, and the others are impostors. For the timing, the store is filled
with copies of those enrollments. The exit status is 1 if the median latency misses the target.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import random
import statistics
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from sayso import SaysoError, Verifier
from sayso.core.script import Parser, parse_positive_int, run_main
from sayso.io.audio import read_audio
from sayso.io.data.directory import read_data_dir

TARGET_SECONDS = 0.2
TIMED_CALL_COUNT = 20


def enroll_speakers(verifier, enrollment_data, max_count, rng):
    """Enroll one model for every second speaker, up to `max_count` users, and return the speaker of each user."""
    models_by_speaker = defaultdict(list)
    for model, utterances in enrollment_data.models.items():
        models_by_speaker[enrollment_data.speaker_by_utterance[utterances[0]]].append(model)
    speaker_by_user = {}
    for speaker in sorted(models_by_speaker)[::2][:max_count]:
        utterances = enrollment_data.models[model := rng.choice(models_by_speaker[speaker])]
        phrase = enrollment_data.text[utterances[0]] if verifier.bundle.text_dependent else None
        with suppress(SaysoError):
            verifier.enroll(model, [read_audio(enrollment_data.audio[utterance]) for utterance in utterances], phrase)
            speaker_by_user[model] = speaker
    return speaker_by_user


def sample_trials(test_data, enrollment_data, speaker_by_user, max_count, rng):
    """Return up to `max_count` (user, test) target trials, and up to `max_count` tests by unenrolled speakers.

    The speaker of a test is inferred from its target trials.
    """
    trials = test_data.load_trials()
    is_target = trials.target
    target_trials = [
        (trials.models[model], trials.tests[test])
        for model, test in zip(trials.model[is_target], trials.test[is_target])
    ]
    speaker_by_test = {
        test: enrollment_data.speaker_by_utterance[enrollment_data.models[model][0]] for model, test in target_trials
    }
    impostor_tests = [test for test, speaker in speaker_by_test.items() if speaker not in speaker_by_user.values()]
    target_trials = [trial for trial in target_trials if trial[0] in speaker_by_user]
    return [rng.sample(candidates, min(max_count, len(candidates))) for candidates in (target_trials, impostor_tests)]


def measure_identify_latency(verifier, recordings):
    """Print the latency of `identify` on `recordings`, and return the median wall time in seconds."""
    times = []
    for _, recording in zip(range(1 + TIMED_CALL_COUNT), cycle(recordings)):
        start_times = time.perf_counter(), time.process_time()
        user_count = verifier.identify(recording).candidates
        times.append((time.perf_counter() - start_times[0], time.process_time() - start_times[1]))
    wall_seconds, cpu_seconds = map(statistics.median, zip(*times[1:]))
    print(
        f"{user_count:,} users: {times[0][1]:.2f} CPU s for the first recording; "
        f"then {wall_seconds:.3f} s, {cpu_seconds:.3f} CPU s each."
    )
    return wall_seconds


def main():
    parser = Parser(description=__doc__)
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="a data tree")
    parser.add_argument("--set", default="eval", metavar="NAME")
    parser.add_argument(
        "--speakers", type=parse_positive_int, default=50, metavar="N", help="maximum enrolled speakers"
    )
    parser.add_argument(
        "--attempts", type=parse_positive_int, default=100, metavar="N", help="maximum target tests, and impostor tests"
    )
    parser.add_argument("--users", type=parse_positive_int, default=1000, metavar="N", help="users in the timed store")
    args = parser.parse_args()
    enrollment_data, test_data = (read_data_dir(args.data / f"{args.set}_{role}") for role in ("enroll", "test"))
    with TemporaryDirectory() as store_directory:
        verifier, rng = Verifier(args.bundle, store_directory), random.Random(0)
        speaker_by_user = enroll_speakers(verifier, enrollment_data, args.speakers, rng)
        target_trials, impostor_tests = sample_trials(test_data, enrollment_data, speaker_by_user, args.attempts, rng)
        recordings = {
            test: read_audio(test_data.audio[test]) for test in [*(test for _, test in target_trials), *impostor_tests]
        }
        identifications = [(user, verifier.identify(recordings[test]).user) for user, test in target_trials]
        correct_count = sum(user == identified_user for user, identified_user in identifications)
        incorrect_count = sum(identified_user not in (user, None) for user, identified_user in identifications)
        verified_count = sum(verifier.verify(user, recordings[test]).accepted for user, test in target_trials)
        false_accept_count = sum(verifier.identify(recordings[test]).accepted for test in impostor_tests)
        print(
            f"{len(speaker_by_user)} users. Of {len(target_trials)} target tests, {correct_count} identified "
            f"correctly and {incorrect_count} incorrectly; verify accepts {verified_count}."
        )
        print(f"Of {len(impostor_tests)} impostor tests, {false_accept_count} accepted.")

        timed_recordings = [recordings[test] for _, test in target_trials]
        # Also timed before copying: here the nearest users have different phrases, whereas copies share one.
        distinct_user_seconds = measure_identify_latency(verifier, timed_recordings)
        for index, model in zip(range(len(speaker_by_user), args.users), cycle(speaker_by_user)):
            user, matrices = verifier.store.load_user(model)
            verifier.store.save_user(replace(user, user=f"copy{index}"), matrices)
        return int(max(distinct_user_seconds, measure_identify_latency(verifier, timed_recordings)) >= TARGET_SECONDS)


if __name__ == "__main__":
    run_main(main)
