"""Resolution of transcripts against the lexicon, and their validation for text-dependent systems."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.io.atomic import write_text
from sayso.io.lexicon import Lexicon, canonicalize_texts
from sayso.io.tables import Table, format_examples
from sayso.models.hmm.model import PronunciationCache
from sayso.recipe.data import DataSplit


def resolve_phrases(
    splits: Sequence[DataSplit], lexicon: Lexicon | None, lexicon_path: Path | None, output_directory: Path
) -> None:
    """Set `phrases` on each of `splits`. If `lexicon` lacks words, write missing_words.txt and raise SaysoError."""
    splits = [split for split in splits if split.role != "test" or split.is_prompted]
    if lexicon is not None:
        _check_missing_words(splits, lexicon, lexicon_path, output_directory / "missing_words.txt")
    for split in splits:
        split.phrases = canonicalize_texts(_get_transcripts(split), lexicon)
        if split.role == "enroll":
            _check_model_phrases(split)
        elif split.role == "test":
            _check_has_words(split)


def check_claimed_words(split: DataSplit, lexicon: Lexicon, phone_ids: Mapping[str, int]) -> None:
    """Raise SaysoError unless every enrolled or prompted word has a pronunciation made of trained phones."""
    pronunciations = PronunciationCache(lexicon, phone_ids)
    for phrase, utterance in {phrase: utterance for utterance, phrase in reversed(split.phrases.items())}.items():
        for word in phrase.split():
            try:
                if word not in lexicon.pronunciations:
                    raise SaysoError(f"the word '{word}' is not in the training text. Correct it, or add a lexicon.")
                pronunciations[word]  # raises if none of its pronunciations has only trained phones
            except SaysoError as error:
                raise SaysoError(f"{_get_text_table(split).where(utterance)}: {error}") from None


def _get_text_table(split: DataSplit) -> Table:
    if split.role == "test" and split.data.prompts is not None:
        return split.data.prompts
    if split.data.text is None:
        raise SaysoError(
            f"{split.data.path / 'text'}: no such file. A text-dependent system needs an `utterance words` line for "
            "each recording; without transcripts, use --system text_independent."
        )
    return split.data.text


def _get_transcripts(split: DataSplit) -> dict[str, str]:
    """Return utterance -> unnormalized transcript for the utterances that the run uses."""
    text = _get_text_table(split)
    return {utterance: text[utterance] for utterance in split.utterances}


def _check_missing_words(
    splits: Sequence[DataSplit], lexicon: Lexicon, lexicon_path: Path | None, listing_path: Path
) -> None:
    missing_words: dict[str, tuple[Table, str]] = {}
    for split in splits:
        for word, utterance in lexicon.first_missing(_get_transcripts(split)).items():
            missing_words.setdefault(word, (_get_text_table(split), utterance))
    if missing_words:
        write_text(listing_path, "".join(f"{word}\n" for word in sorted(missing_words)))
        word, (text, utterance) = next(iter(missing_words.items()))
        raise SaysoError(
            f"{text.where(utterance)}: the word '{word}' (utterance {utterance}) is not in {lexicon_path}.\n"
            f"Missing in all: {format_examples(sorted(missing_words))}; see {listing_path}. "
            "Correct the text, or add the words to the lexicon."
        )
    listing_path.unlink(missing_ok=True)


def _check_model_phrases(enrollment_split: DataSplit) -> None:
    if not enrollment_split.is_prompted and (
        mixed_phrase_models := enrollment_split.data.find_mixed_phrase_models(enrollment_split.phrases)
    ):
        model, phrases = next(iter(mixed_phrase_models.items()))
        raise SaysoError(
            f"{enrollment_split.data.tables['model2utt'].where(model)}: the utterances of model '{model}' differ in "
            f"text ({format_examples(phrases)}). Enroll each model on one phrase, add utt2prompt to the tests, "
            "or use --system text_independent."
        )
    _check_has_words(enrollment_split)


def _check_has_words(split: DataSplit) -> None:
    for utterance in split.utterances:
        if not split.phrases[utterance]:
            raise SaysoError(
                f"{_get_text_table(split).where(utterance)}: utterance '{utterance}' has no words. Add its transcript."
            )
