#!/usr/bin/env python3
"""Prepare a data tree from custom recordings: a CSV or TSV manifest, speaker directories, or labeled file names."""

import logging
from pathlib import Path

from sayso.local import (
    SaysoError,
    add_protocol_options,
    fold_text,
    is_directory,
    is_file,
    make_recipe_parser,
    prepare_data_tree,
    read_lexicon,
    read_manifest,
    read_speaker_directories,
    read_utterances_by_pattern,
    run_main,
)


def main() -> None:
    parser = make_recipe_parser(__doc__, "the manifest, or a directory with one subdirectory per speaker")
    parser.add_argument("--pattern", help="label pattern of the file names, e.g. '{phrase}_{speaker}_*.wav'")
    parser.add_argument("--lexicon", type=Path, help="`word phone phone ...` lines (default: whole-word models)")
    parser.add_switch("--text-independent", "generate trials that ignore the transcripts")
    parser.add_switch("--prompted", "enroll each speaker on recordings of any text, and give each test a prompt")
    add_protocol_options(parser)
    args = parser.parse_args()

    if args.pattern is not None:
        if is_file(args.corpus):
            parser.error(f"--corpus must be a directory when --pattern is given, got the file {args.corpus}.")
        utterances = read_utterances_by_pattern(args.corpus, args.pattern)
    elif is_directory(args.corpus):
        utterances = read_speaker_directories(args.corpus, text_dependent=not args.text_independent)
    else:
        utterances = read_manifest(args.corpus)
    has_text = all(utterance.text for utterance in utterances)
    if args.lexicon and not has_text:
        raise SaysoError(f"{args.corpus}: --lexicon requires transcripts. Add them, or omit --lexicon.")
    text_dependent = has_text and not args.text_independent
    phrase_count = len({(utterance.speaker, fold_text(utterance.text)) for utterance in utterances})
    if text_dependent and not args.prompted and phrase_count == len(utterances):
        logging.getLogger("sayso").warning("No speaker repeats a phrase, so the recordings are treated as free speech.")
        text_dependent = False
    if args.prompted and not text_dependent:
        raise SaysoError(f"{args.corpus}: --prompted requires transcripts. Add them, and omit --text-independent.")
    lexicon = args.lexicon and read_lexicon(args.lexicon)
    prepare_data_tree(args, utterances, text_dependent=text_dependent, lexicon=lexicon, prompted=args.prompted)
    if not text_dependent:
        logging.getLogger("sayso").info("The trials are text-independent: run them with --system text_independent.")


if __name__ == "__main__":
    run_main(main)
