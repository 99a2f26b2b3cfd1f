"""Validation, Unicode normalization and hashing of user ids."""

import hashlib
import unicodedata

from sayso.core.errors import SaysoError

MAX_USER_LENGTH = 1024  # code points
_MAX_NFD_EXPANSION = 4
_ZWNJ, _ZWJ = "\u200c", "\u200d"
_VIRAMA_COMBINING_CLASS = 9
# Invisible, but categorized as letters, marks or symbols: the combining grapheme joiner, the Hangul fillers, the Khmer
# inherent vowels and the blank Braille pattern.
_BLANK_CHARACTERS = "\u034f\u115f\u1160\u3164\uffa0\u17b4\u17b5\u2800"


def normalize_user_id(user: str) -> str:
    """Return the NFC form of `user`, under which a new user is stored."""
    return unicodedata.normalize("NFC", user)


def list_equivalent_ids(user: str) -> list[str]:
    """Return the distinct ids under which `user` may be stored, in lookup order: as given, NFC, then NFD."""
    return list(dict.fromkeys([user, normalize_user_id(user), unicodedata.normalize("NFD", user)]))


def hash_user_id(user: str) -> str:
    """Return the hexadecimal SHA-256 of `user`, without normalization."""
    return hashlib.sha256(user.encode()).hexdigest()


def check_user_id(user: str) -> None:
    """Raise SaysoError unless a store of any release could contain `user` or an equivalent id."""
    is_text = isinstance(user, str) and len(user) <= _MAX_NFD_EXPANSION * MAX_USER_LENGTH and user.strip()
    if not is_text or min(map(len, list_equivalent_ids(user))) > MAX_USER_LENGTH:
        raise SaysoError(
            f"The user id must be a non-blank string of 1 to {MAX_USER_LENGTH} characters, got {user!r:.50}."
        )
    if not user.isprintable() and any(unicodedata.category(character) in ("Cc", "Cs") for character in user):
        raise SaysoError(
            f"The user id {user!r} contains a control character or is not valid UTF-8. Use printable text."
        )


def check_new_user_id(user: str) -> None:
    """Raise SaysoError if `user` has leading or trailing whitespace, or an invisible character."""
    if user != user.strip():
        raise SaysoError(f"The user id {user!r} has leading or trailing whitespace. Remove it.")
    for index, character in enumerate(user):
        is_invisible = unicodedata.category(character) in ("Cf", "Zl", "Zp") or character in _BLANK_CHARACTERS
        if is_invisible and not _is_valid_joiner(user, index):
            raise SaysoError(
                f"The user id {user!r} contains the invisible control character U+{ord(character):04X}. Remove it."
            )


def _is_valid_joiner(user: str, index: int) -> bool:
    """Return whether `user[index]` is a ZWNJ or ZWJ next to a virama, within Arabic script, or within an emoji."""
    if user[index] not in (_ZWNJ, _ZWJ) or index == 0:
        return False
    previous_character, next_character = user[index - 1], user[index + 1 : index + 2] or " "
    if _VIRAMA_COMBINING_CLASS in (unicodedata.combining(previous_character), unicodedata.combining(next_character)):
        return True
    if (
        unicodedata.bidirectional(previous_character) in ("AL", "NSM")
        and unicodedata.bidirectional(next_character) == "AL"
    ):
        return True
    follows_emoji = unicodedata.category(previous_character) in ("So", "Sk") or previous_character == "\ufe0f"
    return user[index] == _ZWJ and follows_emoji and unicodedata.category(next_character) == "So"
