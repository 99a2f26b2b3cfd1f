"""A new user id may not contain a character that is rendered as nothing."""

import unicodedata

import pytest

from sayso import SaysoError
from sayso.bundle.user_ids import check_new_user_id, check_user_id


@pytest.mark.parametrize(
    "character_name",
    [
        "COMBINING GRAPHEME JOINER",
        "HANGUL FILLER",
        "HALFWIDTH HANGUL FILLER",
        "HANGUL CHOSEONG FILLER",
        "HANGUL JUNGSEONG FILLER",
        "KHMER VOWEL INHERENT AQ",
        "KHMER VOWEL INHERENT AA",
        "BRAILLE PATTERN BLANK",
    ],
)
def test_blank_character_is_rejected_only_in_new_id(character_name):
    character = unicodedata.lookup(character_name)
    check_user_id(f"ada{character}")
    with pytest.raises(SaysoError, match=rf"U\+{ord(character):04X}"):
        check_new_user_id(f"ada{character}")
