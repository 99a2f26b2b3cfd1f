"""The service layer, independent of HTTP transport: verifier calls, with attempts recorded in the AttemptStore."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from sayso.bundle.attempt_database import erase_attempts
from sayso.bundle.store import NotEnrolledError, Store, User
from sayso.core.arrays import subsample_evenly
from sayso.core.errors import SaysoError
from sayso.decision.policy import Verdict
from sayso.service.attempt_store import IDENTIFICATION_USER_ID, AttemptStore
from sayso.service.http_error import HttpError
from sayso.service.options import ServiceOptions
from sayso.verifier.api import Verifier
from sayso.verifier.identify import NO_MATCH_MESSAGE
from sayso.verifier.recordings import check_phrase

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SUGGESTED_WORD_COUNT, MIN_SUGGESTED_PHONE_COUNT = 8, 3


@dataclass(frozen=True)
class BundleCapabilities:
    passphrase: Literal["typed", "learned", "none"]  # typed: enrollment requires a transcript; none: text-independent
    prompts: bool
    words: list[str]  # suggested words from the bundle's lexicon
    keeps_audio: bool


@dataclass(frozen=True)
class Enrolled:
    """An enrolled user. The passphrase is secret and is omitted."""

    user: str
    prompted: bool
    usable: bool  # false if the user enrolled with another bundle
    audio_kept: bool


@dataclass(frozen=True)
class Prompt:
    prompt: str
    valid_seconds: int


@dataclass(frozen=True)
class Identified:
    """An identification result. Only a match has a score, so a locked-out user is indistinguishable from no match."""

    accepted: bool
    user: str | None = None
    score: float | None = None
    detail: str = ""


class VerificationService:
    """The service's operations. Each worker has one instance, which handles one request at a time."""

    def __init__(self, options: ServiceOptions) -> None:
        self._options = options
        self._verifier = Verifier(options.bundle, Store(options.store, keep_audio=options.keep_audio))
        self._bundle, self._store = self._verifier.bundle, self._verifier.store
        self._threshold_options: dict[str, Any] = {
            "false_accept_rate": options.false_accept_rate,
            "threshold": options.threshold,
        }
        self._verifier.choose_threshold(*self._threshold_options.values())  # fail at startup, not on every request
        AttemptStore(self._store.ensure_users_directory(), options).close()

    @cached_property
    def _attempt_store(self) -> AttemptStore:
        return AttemptStore(self._store.ensure_users_directory(), self._options)

    def call_method[Result](self, method: Callable[..., Result], *arguments: object) -> Result:
        """Call `method` with `arguments`. Convert a SaysoError to HttpError 422, with the server's paths redacted."""
        try:
            return method(self, *arguments)
        except SaysoError as error:
            detail = str(error).replace(str(self._store.folder), "store").replace(str(self._bundle.folder), "bundle")
            raise HttpError(422, detail) from None

    def get_capabilities(self) -> BundleCapabilities:
        mode_without_hmm: Literal["learned", "none"] = "learned" if self._bundle.text_dependent else "none"
        passphrase = mode_without_hmm if self._bundle.system.context.hmm is None else "typed"
        return BundleCapabilities(
            passphrase, self._bundle.has_prompt_support, self._suggested_words, bool(self._store.keep_audio)
        )

    def check_words(self, text: str) -> None:
        check_phrase(text)
        self._bundle.system.resolve_text(text)

    def list_users(self) -> list[Enrolled]:
        return [self._describe_user(user) for user in self._store.users()]

    def enroll_user(
        self, user: str, recordings: Sequence[bytes], phrase: str | None, texts: Sequence[str] | None, replace: bool
    ) -> Enrolled:
        if user in self._store and not replace:
            raise HttpError(409, f"User {user!r} is already enrolled. Remove the user first, or set `replace`.")
        # Use strict mode: a client cannot see the warning about a recording without speech, and can re-record it.
        header = self._verifier.enroll(user, recordings, phrase, texts=texts, replace=replace, strict=True)
        self._attempt_store.delete_attempts(user)
        return self._describe_user(header)

    def remove_user(self, user: str) -> None:
        try:
            self._store.remove(user)
        except NotEnrolledError:
            raise _make_not_enrolled_error(user) from None

    def issue_prompt(self, user: str) -> Prompt:
        with self._require_user(user):
            self._attempt_store.begin_attempt(user, prompt := self._verifier.prompt(user))
        return Prompt(prompt, self._options.prompt_seconds)

    def verify_user(self, user: str, recording: bytes, prompt: str | None) -> Verdict:
        with self._require_user(user):
            attempt_id = (
                self._attempt_store.begin_attempt(user)
                if prompt is None
                else self._attempt_store.consume_prompt(user, prompt)
            )
            try:
                verdict = self._verifier.verify(user, recording, prompt=prompt, **self._threshold_options)
            except SaysoError:  # nothing was scored, but an issued prompt still counts as a failure
                (self._attempt_store.cancel_attempt if prompt is None else self._attempt_store.record_failure)(
                    attempt_id
                )
                raise
            if verdict:
                self._attempt_store.record_success(attempt_id, user)
            else:
                self._attempt_store.record_failure(attempt_id)
        return verdict

    def identify_user(self, recording: bytes) -> Identified:
        """Identify the user in `recording`.

        Each of N users is tested at 1/N of the false-accept rate, so a failure counts as 1/N of an attempt per user.
        """
        attempt_id = self._attempt_store.begin_attempt(IDENTIFICATION_USER_ID)
        try:
            identification = self._verifier.identify(recording, **self._threshold_options)
        except SaysoError:
            self._attempt_store.cancel_attempt(attempt_id)
            raise
        if identification.user is not None and not self._attempt_store.is_locked_out(identification.user):
            self._attempt_store.cancel_attempt(attempt_id)
            return Identified(True, identification.user, identification.score)
        candidate_count = (
            identification.candidates if self._options.threshold is None else min(identification.candidates, 1)
        )
        self._attempt_store.record_failure(attempt_id, 1 / candidate_count if candidate_count else 0)
        return Identified(False, detail=NO_MATCH_MESSAGE if identification else identification.detail)

    @contextmanager
    def _require_user(self, user: str) -> Iterator[None]:
        """Raise 404 unless `user` is enrolled. If `user` is removed during the block, erase what the block recorded."""
        if user not in self._store:
            raise _make_not_enrolled_error(user)
        try:
            yield
        finally:
            if user not in self._store:
                erase_attempts(self._store.ensure_users_directory(), user)

    def _describe_user(self, user: User) -> Enrolled:
        is_usable = user.bundle == self._bundle.identity
        return Enrolled(
            user.user, is_usable and self._bundle.has_prompt_support and not user.phrase, is_usable, user.audio_kept
        )

    @cached_property
    def _suggested_words(self) -> list[str]:
        """Return the digits if all are alignable, and otherwise an even sample of the lexicon's longer words."""
        if (hmm := self._bundle.system.context.hmm) is None:
            return []
        if len(digits := self._select_alignable_words(DIGITS)) == len(DIGITS):
            return digits
        pronunciations = hmm.lexicon.pronunciations
        words = [word for word in subsample_evenly(list(pronunciations), 200) if word.isalpha()]
        long_words = [word for word in words if len(pronunciations[word][0]) >= MIN_SUGGESTED_PHONE_COUNT]
        return list(
            subsample_evenly(
                self._select_alignable_words(long_words if len(long_words) >= SUGGESTED_WORD_COUNT else words),
                SUGGESTED_WORD_COUNT,
            )
        )

    def _select_alignable_words(self, words: Sequence[str]) -> list[str]:
        alignable_words = []
        for word in words:
            with suppress(SaysoError):
                alignable_words.append(self._bundle.system.resolve_text(word))
        return alignable_words


def _make_not_enrolled_error(user: str) -> HttpError:
    return HttpError(404, f"User {user!r} is not enrolled.")
