"""Phone set, lexicon and grammar of the synthetic corpus: a simplified subset of English."""

from itertools import count, cycle

import numpy as np

from sayso.core.errors import SaysoError

SYNTHETIC_SILENCE_PHONE = "SIL"

# Three formant frequencies in Hz, the voiced fraction of the excitation, the level in dB, and the relative duration.
PHONE_PARAMETERS = {
    SYNTHETIC_SILENCE_PHONE: (500, 1500, 2500, 0.0, -70, 1.0),
    "IY": (280, 2250, 2950, 1.0, -2, 1.3),
    "IH": (400, 1950, 2550, 1.0, -1, 1.0),
    "EY": (450, 2100, 2750, 1.0, 0, 1.5),
    "EH": (550, 1800, 2500, 1.0, 0, 1.1),
    "AE": (680, 1700, 2400, 1.0, 1, 1.5),
    "AY": (720, 1450, 2650, 1.0, 1, 1.6),
    "AA": (730, 1100, 2450, 1.0, 1, 1.4),
    "AH": (600, 1250, 2500, 1.0, -1, 0.9),
    "AO": (570, 850, 2400, 1.0, 0, 1.4),
    "OW": (460, 950, 2350, 1.0, 0, 1.5),
    "UW": (310, 900, 2250, 1.0, -2, 1.3),
    "ER": (480, 1350, 1700, 1.0, -1, 1.3),
    "L": (380, 1100, 2850, 1.0, -5, 0.8),
    "R": (350, 1100, 1500, 1.0, -5, 0.8),
    "W": (300, 650, 2200, 1.0, -6, 0.8),
    "Y": (260, 2100, 3100, 1.0, -6, 0.8),
    "M": (250, 1000, 2100, 1.0, -9, 0.9),
    "N": (250, 1550, 2600, 1.0, -9, 0.8),
    "V": (250, 1300, 3600, 0.6, -15, 0.7),
    "DH": (280, 1600, 3900, 0.6, -14, 0.6),
    "Z": (260, 3600, 5400, 0.4, -10, 1.0),
    "F": (1400, 3200, 6200, 0.0, -16, 1.1),
    "S": (3700, 5000, 6400, 0.0, -7, 1.2),
    "SH": (2300, 3000, 4300, 0.0, -6, 1.2),
    "HH": (700, 1600, 2600, 0.0, -15, 0.8),
    "B": (220, 850, 2200, 0.7, -14, 0.7),
    "D": (230, 1750, 3200, 0.7, -13, 0.7),
    "G": (230, 1950, 2300, 0.7, -13, 0.7),
    "P": (500, 950, 2200, 0.0, -15, 0.9),
    "T": (1900, 3400, 4500, 0.0, -12, 0.9),
    "K": (1500, 2000, 3600, 0.0, -12, 0.9),
}

# "|" separates alternative pronunciations.
_VERBS = {
    "open": "OW P AH N",
    "follow": "F AA L OW",
    "carry": "K AE R IY | K EH R IY",
    "paint": "P EY N T",
    "borrow": "B AA R OW | B AO R OW",
    "visit": "V IH Z IH T",
    "measure": "M EH Z ER",
    "wash": "W AA SH | W AO SH",
    "hide": "HH AY D",
    "guard": "G AA R D",
}
_ARTICLES = {"the": "DH AH | DH IY", "my": "M AY", "your": "Y AO R | Y ER"}
_ADJECTIVES = {
    "green": "G R IY N",
    "silver": "S IH L V ER",
    "yellow": "Y EH L OW",
    "heavy": "HH EH V IY",
    "blue": "B L UW",
    "shiny": "SH AY N IY",
    "small": "S M AO L",
    "wooden": "W UW D AH N",
    "lazy": "L EY Z IY",
    "first": "F ER S T",
}
_NOUNS = {
    "door": "D AO R",
    "river": "R IH V ER",
    "basket": "B AE S K IH T | B AA S K IH T",
    "ship": "SH IH P",
    "moon": "M UW N",
    "castle": "K AE S AH L | K AA S AH L",
    "gate": "G EY T",
    "horse": "HH AO R S",
    "feather": "F EH DH ER",
    "window": "W IH N D OW",
}
_CONJUNCTIONS = {"and": "AE N D | AH N", "then": "DH EH N", "or": "AO R"}
_GRAMMAR = (_VERBS, _ARTICLES, _ADJECTIVES, _NOUNS, _CONJUNCTIONS)

LEXICON = {
    word: [tuple(pronunciation.split()) for pronunciation in pronunciations.split("|")]
    for words in _GRAMMAR
    for word, pronunciations in words.items()
}

WORD_SECONDS = 0.31
MARGIN_SECONDS = 0.15  # mean silence at each end of an utterance


def generate_sentence(seconds: float, rng: np.random.Generator) -> str:
    """Return a random sentence with a spoken duration of about `seconds`."""
    return " ".join(list(words)[rng.integers(len(words))] for words in _get_word_slots(seconds))


def generate_passphrases(phrase_count: int, seconds: float) -> list[str]:
    """Return `phrase_count` distinct, deterministic sentences of about `seconds` each.

    The first ten have no verb, adjective or noun in common at the same position.
    """
    slots, rng = _get_word_slots(seconds), np.random.default_rng(0)
    if phrase_count > (max_phrase_count := np.prod([len(words) for words in slots[:8]]) // 2):
        raise SaysoError(
            f"phrases must be <= {max_phrase_count} for seconds={seconds}, got {phrase_count}. Reduce phrases or "
            "increase seconds."
        )
    phrases: dict[str, None] = {}
    for index in count():
        if len(phrases) == phrase_count:
            break
        cyclic_words = (
            list(words)[(index + 3 * (slot_index // 5)) % len(words)] for slot_index, words in enumerate(slots)
        )
        phrases[" ".join(cyclic_words) if index < 10 else generate_sentence(seconds, rng)] = None
    return list(phrases)


def _get_word_slots(seconds: float) -> list[dict[str, str]]:
    """Return the vocabulary of each word position in a sentence of about `seconds`."""
    word_count = max(1, round((seconds - 2 * MARGIN_SECONDS) / WORD_SECONDS))
    word_count += (-1, 0, -1, 1, 0)[word_count % 5]  # end on a verb or a noun
    return [words for _, words in zip(range(word_count), cycle(_GRAMMAR))]
