"""Enrollment, verification and identification of single recordings, with the same scorers as the recipe."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sayso.bundle.directory import Bundle
from sayso.bundle.store import Store, User
from sayso.bundle.user_file import StoredAudio
from sayso.core.arrays import Arrays, Floats, TrialIndices
from sayso.core.errors import SaysoError, translate_os_errors
from sayso.decision.enrollment import EnrollmentError, validate_enrollment
from sayso.decision.policy import Verdict
from sayso.decision.thresholds import DEFAULT_FALSE_ACCEPT_RATE
from sayso.features.frontend import ArchiveFrontEnd
from sayso.io.atomic import PathLike
from sayso.system.trained import Claims, Enrollment
from sayso.verifier import reenrollment
from sayso.verifier.identify import Identification, identify_speaker
from sayso.verifier.prompts import check_prompt, generate_prompt, select_distinguishable_words
from sayso.verifier.recordings import (
    AudioInput,
    check_numbers,
    check_phrase,
    decode_for_storage,
    read_enrollment_recordings,
    read_input_samples,
)
from sayso.verifier.speaker_index import SpeakerIndex

log = logging.getLogger("sayso")


@dataclass(frozen=True, repr=False)
class PendingEnrollment:
    """The contents of a user's file, before it is written."""

    user: User
    matrices: Arrays
    audio: StoredAudio | None


class Verifier:
    """Enrolls and verifies the users of `store` with the models of `bundle`. Thread-safe."""

    def __init__(self, bundle: Bundle | PathLike, store: Store | PathLike) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        self.store = store if isinstance(store, Store) else Store(store)
        self._system, self._policy = self.bundle.system, self.bundle.policy
        self._speaker_index = SpeakerIndex(self.bundle, self.store)
        for name, front_end in self._system.settings.features.items():
            if isinstance(front_end, ArchiveFrontEnd):
                raise SaysoError(
                    f"{self.bundle.folder}: features.{name} reads precomputed vectors from {front_end.scp}, so "
                    "this bundle cannot process audio. Use `sayso score`, or train with --embedding-model."
                )

    def enroll(
        self,
        user: str,
        recordings: Iterable[AudioInput],
        phrase: str | None = None,
        *,
        texts: Sequence[str] | None = None,
        rate: int | None = None,
        replace: bool = False,
        strict: bool = False,
    ) -> User:
        """Enroll `user` from `recordings`. If any is invalid, store nothing and raise a SaysoError that lists each.

        `phrase` is the transcript of every recording. Alternatively, `texts` has one transcript per recording and
        enrolls a prompted user. `rate` is the sample rate of array recordings, in Hz. A recording without speech is
        skipped with a warning if enough others remain; `strict` makes it an error, for callers that can re-record.
        """
        with translate_os_errors(self.store.folder):
            self.store.check_id_available(user, replace)
            keep_audio = self.store.is_audio_storage_enabled(user)
            enrollment = self.build_enrollment(user, recordings, phrase, texts, rate, keep_audio, strict=strict)
            return self.store.save_user(enrollment.user, enrollment.matrices, replace, enrollment.audio)

    def add_recordings(
        self,
        user: str,
        recordings: Iterable[AudioInput],
        *,
        texts: Sequence[str] | None = None,
        rate: int | None = None,
        allow_free_speech: bool = False,
    ) -> User:
        """Re-enroll `user` from the stored audio and `recordings`. A prompted user also requires `texts`.

        A user of another bundle is migrated to this one, as by `reenroll`.
        """
        with translate_os_errors(self.store.folder):
            version = self.store.get_version(user)
            enrollment = reenrollment.rebuild_enrollment(self, user, allow_free_speech, recordings, texts, rate)
            return self.store.save_user(
                enrollment.user, enrollment.matrices, audio=enrollment.audio, expected_version=version
            )

    def reenroll(self, *, allow_free_speech: bool = False) -> reenrollment.ReenrollmentResult:
        """Migrate all users of other bundles to this one from their stored audio. Call it again if interrupted.

        Migrating a user with a passphrase or prompts to a text-independent bundle requires `allow_free_speech`.
        """
        with translate_os_errors(self.store.folder):
            return reenrollment.reenroll_users(self, allow_free_speech)

    def build_enrollment(
        self,
        user: str,
        recordings: Iterable[AudioInput],
        phrase: str | None,
        texts: Sequence[str] | None,
        rate: int | None,
        keep_audio: bool,
        *,
        strict: bool = False,
        from_store: bool = False,
    ) -> PendingEnrollment:
        """Validate `recordings` and return the enrollment, without writing it.

        `from_store` means that `phrase` and `texts` were read from the store, so no message may quote `phrase`.
        """
        self.bundle.deferred_files.check_unchanged()
        transcript: str | list[str]
        if from_store and not self.bundle.text_dependent:
            transcript = ""
        elif texts is not None:
            transcript = self._resolve_texts(texts, phrase)
        else:
            transcript = self._resolve_stored_phrase(phrase) if from_store and phrase else self._resolve_phrase(phrase)
        original_recordings: list[tuple[Floats, int]] = []

        def read_recording(recording: AudioInput) -> Floats:
            if keep_audio:
                recording = decode_for_storage(recording, rate, self._system.settings.audio.channel)
                original_recordings.append((recording.samples, recording.sample_rate))
            return self._read_samples(recording, rate)

        names, waveforms = read_enrollment_recordings(recordings, read_recording, self.bundle.sample_rate)
        if texts is not None and len(texts) != len(waveforms):
            raise SaysoError(
                f"texts (--text) must have one text for each recording: expected {len(waveforms)}, got {len(texts)}."
            )

        def format_problem(index: int, problem: str) -> str:
            return f"{names[index]}: {problem}."

        def log_problem(index: int, problem: str) -> None:
            log.warning("Warning: %s The enrollment succeeded.", format_problem(index, problem))

        try:
            enrollment = validate_enrollment(
                self._policy,
                [self._policy.check_audio_quality(samples) for samples in waveforms],
                transcript,
                log_problem,
                strict,
            )
        except EnrollmentError as error:
            problems = [format_problem(index, problem) for index, problem in error.problems.items()]
            summary = f"User {user!r} was not enrolled. Replace the listed recordings."
            raise SaysoError("\n".join([*problems, summary])) from None
        if not isinstance(transcript, str):
            try:
                self._generate_prompt(enrollment)
            except SaysoError as error:
                log.warning("Warning: user %r cannot be prompted. %s", user, error)
        header = User(
            user,
            enrollment.phrase,
            self.bundle.identity,
            tuple(enrollment.texts),
            keep_audio,
            self.bundle.text_dependent,
        )
        audio = StoredAudio(original_recordings, phrase, texts) if keep_audio else None
        return PendingEnrollment(header, enrollment.matrices, audio)

    def prompt(self, user: str, *, words: int | None = None) -> str:
        """Return a random prompt of `words` words enrolled by `user`. The caller must allow only one attempt at it."""
        if not self._is_prompted(enrollment := self._load_enrollment(user)):
            raise _make_not_prompted_error(user)
        return self._generate_prompt(enrollment, words)

    def verify(
        self,
        user: str,
        recording: AudioInput,
        *,
        prompt: str | None = None,
        rate: int | None = None,
        false_accept_rate: float | None = None,
        threshold: float | None = None,
    ) -> Verdict:
        """Return the verdict on whether `recording` is `user` speaking the enrolled phrase or `prompt`.

        Pass `false_accept_rate` (default 0.01) or `threshold`. `rate` is the sample rate of an array, in Hz.
        """
        self.bundle.deferred_files.check_unchanged()
        threshold = self.choose_threshold(false_accept_rate, threshold)
        enrollment = self._load_enrollment(user)
        claims = Claims.from_texts([self._resolve_claimed_text(user, enrollment, prompt)])
        test_recording = self._policy.check_audio_quality(self._read_samples(recording, rate))
        return self._policy.decide_trials(
            [enrollment], [test_recording], TrialIndices.from_counts(1, 1), claims, threshold
        )[0]

    def identify(
        self,
        recording: AudioInput,
        *,
        rate: int | None = None,
        false_accept_rate: float | None = None,
        threshold: float | None = None,
    ) -> Identification:
        """Return the enrolled user who matches `recording`, if any.

        `false_accept_rate` is the probability that an unenrolled speaker is accepted as any one of the users.
        """
        self.bundle.deferred_files.check_unchanged()
        single_user_threshold = self.choose_threshold(false_accept_rate, threshold)
        total_false_accept_rate = None if threshold is not None else false_accept_rate or DEFAULT_FALSE_ACCEPT_RATE
        return identify_speaker(
            self._speaker_index,
            self._policy.check_audio_quality(self._read_samples(recording, rate)),
            single_user_threshold,
            total_false_accept_rate,
        )

    def _resolve_claimed_text(self, user: str, enrollment: Enrollment, prompt: str | None) -> str:
        if prompt is None:
            if self._is_prompted(enrollment):
                raise SaysoError(
                    f"User {user!r} has no passphrase, so prompt (--prompt) is required. "
                    "Generate one with `sayso prompt` or Verifier.prompt."
                )
            return enrollment.phrase
        if not self._is_prompted(enrollment):
            raise _make_not_prompted_error(user)
        check_phrase(prompt)
        check_prompt(resolved_text := self._system.resolve_text(prompt), enrollment.texts)
        return resolved_text

    def _is_prompted(self, enrollment: Enrollment) -> bool:
        return self._system.context.hmm is not None and not enrollment.phrase

    def _generate_prompt(self, enrollment: Enrollment, word_count: int | None = None) -> str:
        phrase_checker, hmm = self._policy.phrase_checker, self._system.context.hmm
        assert phrase_checker is not None and hmm is not None
        words = phrase_checker.select_reliable_words(
            enrollment, select_distinguishable_words(enrollment.texts, hmm.lexicon)
        )
        return generate_prompt(words, word_count, set(enrollment.texts))

    def choose_threshold(self, false_accept_rate: float | None, threshold: float | None) -> float:
        """Return `threshold` if it is given, and otherwise the bundle's threshold for `false_accept_rate`."""
        check_numbers(false_accept_rate=false_accept_rate, threshold=threshold)
        self.bundle.require_fusion()
        thresholds = self.bundle.thresholds
        if threshold is not None:
            if false_accept_rate is not None:
                raise SaysoError(
                    "Pass threshold (--threshold) or false_accept_rate (--false-accept-rate), not both; "
                    f"got {threshold} and {false_accept_rate}."
                )
            if not math.isfinite(threshold):
                raise SaysoError(f"threshold (--threshold) must be finite, got {threshold}.")
            return float(threshold)
        if thresholds is None:
            raise SaysoError(
                f"{self.bundle.folder}: the bundle has no threshold, because its system scored no labeled dev set. "
                "Pass threshold (--threshold), or run the recipe with a dev set and export again."
            )
        if false_accept_rate is not None and 0 < false_accept_rate < min(
            thresholds.min_false_accept_rate, DEFAULT_FALSE_ACCEPT_RATE
        ):
            raise SaysoError(
                f"false_accept_rate (--false-accept-rate) is {false_accept_rate:g}, but the bundle's dev set is too "
                f"small to estimate rates below about {thresholds.min_false_accept_rate:.2g}. "
                "Increase it, pass threshold (--threshold), or use a larger dev set."
            )
        return thresholds.get_threshold(DEFAULT_FALSE_ACCEPT_RATE if false_accept_rate is None else false_accept_rate)

    def _load_enrollment(self, user: str) -> Enrollment:
        header, matrices = self.store.load_user(user)
        if header.bundle != self.bundle.identity:
            raise SaysoError(
                f"User {user!r} was enrolled with another bundle ({header.bundle[:8]}), not with {self.bundle.folder} "
                f"({self.bundle.identity[:8]}). Use that bundle, or enroll the user again with --replace "
                "(in Python, replace=True)."
            )
        return Enrollment(header.phrase, matrices, header.texts)

    def _resolve_phrase(self, phrase: str | None) -> str:
        check_phrase(phrase)
        if phrase and not self.bundle.text_dependent:
            log.warning("Warning: the bundle is text-independent, so phrase (--phrase) will not be checked.")
        resolved_text = self._system.resolve_text(phrase or "")
        if self._system.context.hmm is not None and not resolved_text:
            raise SaysoError(
                "The bundle is text-dependent, but the transcript is missing or has no words. "
                "Pass phrase (--phrase) or texts (--text)."
            )
        return resolved_text

    def _resolve_stored_phrase(self, phrase: str) -> str:
        """Resolve `phrase` as `_resolve_phrase` does, with an error message that names none of its words or phones."""
        try:
            return self._resolve_phrase(phrase)
        except SaysoError:
            raise SaysoError(
                f"{self.bundle.folder}: a word of the stored passphrase is not in the lexicon, or has an untrained "
                "phone. `sayso list --show-passphrases` prints it. Extend the bundle, or enroll the user again."
            ) from None

    def _resolve_texts(self, texts: Sequence[str], phrase: str | None) -> list[str]:
        if not self.bundle.has_prompt_support:
            raise SaysoError(
                f"{self.bundle.folder}: this bundle cannot check a prompt, so texts (--text) is not supported. "
                "Train and export a system with the `words` scorer, such as text_dependent."
            )
        if phrase:
            raise SaysoError("Pass phrase (--phrase) or texts (--text), not both.")
        if not isinstance(texts, list | tuple):
            raise SaysoError(f"texts must be a list with one text per recording, got {type(texts).__name__}.")
        if invalid_types := [type(text).__name__ for text in texts if not isinstance(text, str)]:
            raise SaysoError(f"texts must contain only strings, got {invalid_types[0]}.")
        return [self._resolve_phrase(text) for text in texts]

    def _read_samples(self, recording: AudioInput, sample_rate: int | None) -> Floats:
        return read_input_samples(recording, sample_rate, self.bundle.sample_rate, self._system.settings.audio.channel)


def _make_not_prompted_error(user: str) -> SaysoError:
    return SaysoError(
        f"User {user!r} was not enrolled for prompts. Enroll the user again with texts (--text), one per recording."
    )
