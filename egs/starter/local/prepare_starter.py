#!/usr/bin/env python3
"""Prepare the starters' data trees from Speech Commands and speechocean762: networks/, passphrase/ and free_speech/.

The last two also have a smaller version, NAME_sample/, for the runs with a slow embedding model.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from attempts import (
    DevSetBuilder,
    add_free_speech_trials,
    add_matched_channel_trials,
    add_passphrase_trials,
    add_single_word_trials,
)

from sayso.core.errors import SaysoError
from sayso.core.script import run_main
from sayso.corpus.recipe import make_recipe_parser
from sayso.corpus.tree import write_data_tree, write_evaluation_set, write_train_set
from sayso.corpus.utterance import Utterance, find_audio_files, make_wav_scp_entry
from sayso.io.lexicon import read_lexicon, write_lexicon
from sayso.io.tables import read_table

SCRIPT_DIRECTORY = Path(__file__).parent
# Commands excluded from training, so that dev contains unseen phrases.
HELD_OUT_WORDS = {"eight", "five", "no", "off", "on", "stop", "yes"}
WORD_SPEAKER_COUNT, SAMPLE_WORD_SPEAKER_COUNT, SAMPLE_SENTENCE_SPEAKER_COUNT = 400, 300, 30


def read_command_utterances(corpus_directory: Path) -> list[Utterance]:
    paths = (path for path in find_audio_files(corpus_directory, [".wav"]) if "_nohash_" in path.name)
    return [make_utterance(path, path.name.partition("_")[0], path.parent.name) for path in paths]


def read_sentence_utterances(corpus_directory: Path) -> list[Utterance]:
    texts = read_table(corpus_directory / "train" / "text") | read_table(corpus_directory / "test" / "text")
    paths = find_audio_files(corpus_directory / "WAVE", [".wav"])
    return [make_utterance(path, path.parent.name.removeprefix("SPEAKER"), texts.get(path.stem, "")) for path in paths]


def make_utterance(path: Path, speaker: str, text: str) -> Utterance:
    return Utterance(f"{speaker}-{path.parent.name}-{path.stem}", make_wav_scp_entry(path), speaker, text.lower())


def subsample_speakers(utterances: Sequence[Utterance], speaker_count: int) -> list[Utterance]:
    """Return the utterances of `speaker_count` speakers, evenly spaced in the sorted speaker list."""
    speakers = sorted({utterance.speaker for utterance in utterances})
    selected_speakers = {speakers[index * len(speakers) // speaker_count] for index in range(speaker_count)}
    return [utterance for utterance in utterances if utterance.speaker in selected_speakers]


def main() -> None:
    parser = make_recipe_parser(__doc__, "the extracted Speech Commands directory")
    parser.add_argument("--sentences", type=Path, required=True, help="the speechocean762 directory, which has WAVE/")
    args = parser.parse_args()
    set_by_speaker = read_table(SCRIPT_DIRECTORY / "held_out_speakers.txt")
    lexicon = read_lexicon(SCRIPT_DIRECTORY / "lexicon.txt")
    corpora = read_command_utterances(args.corpus), read_sentence_utterances(args.sentences)
    words, sentences = (
        [utterance for utterance in utterances if utterance.speaker not in set_by_speaker] for utterances in corpora
    )
    dev_words, dev_sentences = (
        [utterance for utterance in utterances if set_by_speaker.get(utterance.speaker) == "dev"]
        for utterances in corpora
    )
    if not (words and sentences and dev_words and dev_sentences):
        raise SaysoError(
            f"--corpus {args.corpus} and --sentences {args.sentences} must each contain training speakers and dev "
            f"speakers listed in {SCRIPT_DIRECTORY / 'held_out_speakers.txt'}. Extract both corpora in full."
        )

    initial_count = len(words) + len(sentences)
    words = [
        utterance
        for utterance in words
        if utterance.text not in HELD_OUT_WORDS and not lexicon.find_missing_words(utterance.text)
    ]
    sentences = [
        utterance for utterance in sentences if utterance.text and not lexicon.find_missing_words(utterance.text)
    ]
    excluded_count = initial_count - len(words) - len(sentences)
    logging.getLogger("sayso").info("Excluded %d recordings with held-out or out-of-vocabulary words", excluded_count)
    subsampled_words = subsample_speakers(words, WORD_SPEAKER_COUNT)
    sample_words = subsample_speakers(words, SAMPLE_WORD_SPEAKER_COUNT)
    sample_sentences = subsample_speakers(sentences, SAMPLE_SENTENCE_SPEAKER_COUNT)

    with write_data_tree(args.data) as staging_directory:
        passphrase_builder, free_speech_builder = (
            DevSetBuilder(tree_name, staging_directory, args.data) for tree_name in ("passphrase", "free_speech")
        )
        add_single_word_trials(passphrase_builder, dev_words, HELD_OUT_WORDS)
        add_matched_channel_trials(passphrase_builder, dev_words, HELD_OUT_WORDS)
        add_passphrase_trials(passphrase_builder, dev_words)
        add_free_speech_trials(free_speech_builder, dev_sentences, utterances_per_recording=1, recordings_per_model=8)
        add_free_speech_trials(free_speech_builder, dev_words, utterances_per_recording=3, recordings_per_model=3)
        for tree_name, builder, test_fraction, train_utterances in (
            ("passphrase", passphrase_builder, 1, words + sentences),
            ("passphrase_sample", passphrase_builder, 0.45, sample_words + sample_sentences[::4]),
            ("free_speech", free_speech_builder, 1, subsampled_words + sentences),
            ("free_speech_sample", free_speech_builder, 1, sample_words[::2] + sample_sentences),
        ):
            write_train_set(staging_directory / tree_name, train_utterances)
            write_evaluation_set(staging_directory / tree_name, "dev", builder.build_protocol(test_fraction))
        write_train_set(staging_directory / "networks", words + sentences)
        write_lexicon(staging_directory / "networks" / "lexicon.txt", lexicon)


if __name__ == "__main__":
    run_main(main)
