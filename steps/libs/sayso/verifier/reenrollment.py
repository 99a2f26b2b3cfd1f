"""Re-enrollment from stored audio, with additional recordings or with a new bundle."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from sayso.bundle.directory import Bundle
from sayso.bundle.store import NotEnrolledError, Store, User, VersionConflictError
from sayso.core.errors import SaysoError
from sayso.io.audio import Audio
from sayso.scorers.registry import get_scorer_class
from sayso.verifier.recordings import AudioInput, check_recording_list

if TYPE_CHECKING:
    from sayso.verifier.api import PendingEnrollment, Verifier

_FREE_SPEECH_STARTER_SCORERS = ("linear", "mel")  # scorer names that differ from the scorer's type


@dataclass(frozen=True)
class ReenrollmentResult:
    """The user ids of a store, grouped by the result of their migration."""

    moved: list[str] = field(default_factory=list)
    current: list[str] = field(default_factory=list)  # already enrolled with this bundle
    failed: dict[str, str] = field(default_factory=dict)  # error message by user id, or by path if the id is unreadable

    def __str__(self) -> str:
        reasons = [f"{user}: {' '.join(reason.splitlines())}" for user, reason in self.failed.items()]
        counts = f"{len(self.moved)} moved, {len(self.current)} already of this bundle, {len(self.failed)} not moved."
        return "\n".join([*reasons, counts])


def reenroll_users(verifier: Verifier, allow_free_speech: bool) -> ReenrollmentResult:
    """Migrate each user to the bundle of `verifier` atomically. Return per-user failures; raise if a write fails."""
    result, store = ReenrollmentResult(), verifier.store
    for path in sorted(store.get_versions_by_path(result.failed.__setitem__)):
        user_or_path = path
        try:
            user = store.read_user_header(path)
            user_or_path = user.user
            if user.bundle == verifier.bundle.identity:
                result.current.append(user_or_path)
                continue
            version = store.get_version(user_or_path)
            enrollment = rebuild_enrollment(verifier, user_or_path, allow_free_speech)
        except NotEnrolledError:  # removed concurrently
            continue
        except SaysoError as error:
            result.failed[user_or_path] = str(error)
            continue
        try:
            store.save_user(enrollment.user, enrollment.matrices, audio=enrollment.audio, expected_version=version)
            result.moved.append(user_or_path)
        except (NotEnrolledError, VersionConflictError) as error:
            result.failed[user_or_path] = str(error)
    return result


def rebuild_enrollment(
    verifier: Verifier,
    user: str,
    allow_free_speech: bool,
    new_recordings: Iterable[AudioInput] = (),
    new_texts: Sequence[str] | None = None,
    rate: int | None = None,
) -> PendingEnrollment:
    """Return an enrollment of `user` from the stored audio and `new_recordings`, without writing it."""
    if (audio := verifier.store.read_audio(user)) is None:
        raise SaysoError(
            f"User {user!r} has no stored audio. Enroll the user again with --replace and --keep-audio "
            "(in Python, replace=True and Store(..., keep_audio=True))."
        )
    check_recording_list(new_recordings)
    if new_texts is not None and audio.texts is None:
        raise SaysoError(f"User {user!r} is not a prompted user. Omit texts (--text).")
    if new_texts is not None and not isinstance(new_texts, list | tuple):
        raise SaysoError(f"texts must be a list with one text per new recording, got {type(new_texts).__name__}.")
    if not (verifier.bundle.text_dependent or allow_free_speech):
        _check_free_speech_user(verifier.store, user, verifier.bundle)
    recordings = chain((Audio(*recording, recording[1]) for recording in audio.recordings), new_recordings)
    texts = None if audio.texts is None else [*audio.texts, *(new_texts or ())]
    return verifier.build_enrollment(user, recordings, audio.phrase, texts, rate, keep_audio=True, from_store=True)


def _check_free_speech_user(store: Store, user: str, bundle: Bundle) -> None:
    """Raise SaysoError if moving `user` to the text-independent `bundle` would disable a check of the words."""
    stored_user, matrices = store.load_user(user)
    if _is_text_dependent(stored_user, matrices, bundle):
        raise SaysoError(
            f"{bundle.folder}: this bundle is text-independent, so it would accept {user!r} without a passphrase or "
            "prompt. Use a text-dependent bundle, or pass --allow-free-speech (in Python, allow_free_speech=True)."
        )


def _is_text_dependent(user: User, matrix_names: Iterable[str], free_speech_bundle: Bundle) -> bool:
    """Return whether the bundle that enrolled `user` checks the words.

    Files of version 0.3.0 do not record that, and a passphrase may be untyped. Their matrices are named after the
    scorers, so such a user is text-dependent unless every name is known to be that of a text-independent scorer.
    """
    if user.is_text_dependent is not None:
        return user.is_text_dependent
    if user.phrase or any(user.texts):
        return True
    scorer_names = {name.removesuffix(".znorm") for name in matrix_names if "/" not in name}
    scorer_names -= {*free_speech_bundle.system.scorers, *_FREE_SPEECH_STARTER_SCORERS}
    return any(scorer is None or scorer.needs_passphrase for scorer in map(get_scorer_class, scorer_names))
