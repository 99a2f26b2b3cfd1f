#!/usr/bin/env python3
"""Prepare a data tree from part 1 of RedDots, with training data from another corpus."""

import re
from pathlib import Path

import numpy as np

from sayso.local import (
    AudioFileIndex,
    Lexicon,
    SaysoError,
    Utterance,
    add_background_option,
    check_lexicon_coverage,
    copy_background,
    decode_text,
    fold_text,
    list_matching_paths,
    make_recipe_parser,
    make_wav_scp_entry,
    path_exists,
    read_indexed_set,
    read_lexicon,
    run_main,
    write_data_tree,
    write_evaluation_set,
    write_lexicon,
    write_wav,
)

SAMPLE_RATE = 16000
UTTERANCE_NAME_PATTERN = re.compile(r"(?P<time>\d{17})_(?P<speaker>[mf]\d{4})_(?P<sentence>\d+)")
PART_1_PROMPT_PATTERN = re.compile(rb"^\S*_(3[1-9]|40)[ \t]*;([^\r\n]*)", re.MULTILINE)


def read_prompts(path: Path) -> dict[str, str]:
    """Return the first prompt in `path` for each sentence id of part 1.

    Lines of other parts may not be UTF-8, and are not decoded.
    """
    prompts: dict[str, str] = {}
    script_bytes = path.read_bytes()
    for match in PART_1_PROMPT_PATTERN.finditer(script_bytes):
        if (sentence_id := match[1].decode()) not in prompts:
            line_number = script_bytes.count(b"\n", 0, match.start()) + 1
            prompts[sentence_id] = " ".join(decode_text(match[2], path, line_number).split())
    return prompts


def convert_pcm_to_wav(pcm_path: str, wav_path: Path) -> None:
    """Convert the headerless 16-bit little-endian PCM file `pcm_path` to the WAV file `wav_path`."""
    pcm_bytes = Path(pcm_path).read_bytes()
    if len(pcm_bytes) % 2 or pcm_bytes.startswith((b"RIFF", b"NIST_1A")):
        raise SaysoError(f"{pcm_path}: expected headerless 16-bit PCM. Restore the original corpus file.")
    write_wav(wav_path, np.frombuffer(pcm_bytes, "<i2") / np.float32(32768), SAMPLE_RATE)


def build_merged_lexicon(background_tree: Path) -> Lexicon:
    """Return the lexicon of `background_tree`, extended with the prompt words that it lacks."""
    background_lexicon = read_lexicon(background_tree)
    prompt_lexicon = read_lexicon(Path(__file__).with_name("lexicon.txt"))
    background_words = {fold_text(word) for word in background_lexicon.pronunciations}
    additions = {
        word: variants for word, variants in prompt_lexicon.pronunciations.items() if word not in background_words
    }
    return Lexicon(dict(background_lexicon.pronunciations) | additions)


def main() -> None:
    parser = make_recipe_parser(__doc__, "the directory that contains pcm/, ndx/ and infos/")
    add_background_option(parser, required=True)
    args = parser.parse_args()

    audio_index, script_path = AudioFileIndex(args.corpus / "pcm", [".pcm"]), args.corpus / "infos" / "script.txt"
    prompts = read_prompts(script_path)
    list_path_pairs = [
        (ndx_path.with_suffix(".trn"), ndx_path)
        for ndx_path in list_matching_paths(args.corpus / "ndx", "[fm]_part_01.ndx")
    ]
    if not list_path_pairs:
        raise SaysoError(f"{args.corpus / 'ndx'}: no m_part_01.ndx or f_part_01.ndx found. Extract the full corpus.")
    pcm_paths = {}

    def make_utterance(name: str, location: str) -> Utterance:
        if not (match := UTTERANCE_NAME_PATTERN.fullmatch(name)):
            raise SaysoError(f"{location}: expected a name like 20150314101502117_m0042_33, got '{name}'.")
        timestamp, speaker, sentence_id = match.groups()
        if not prompts.get(sentence_id):
            raise SaysoError(
                f"{location}: {script_path} has no prompt for sentence {sentence_id} of part 1 (31 to 40)."
            )
        utterance_id = f"{speaker}-{timestamp}-{sentence_id}"
        pcm_paths[utterance_id] = audio_index.entry(name, location)
        return Utterance(
            utterance_id,
            make_wav_scp_entry(args.data / "wav" / f"{utterance_id}.wav"),
            speaker,
            prompts[sentence_id],
            speaker[0],
        )

    protocol = read_indexed_set(list_path_pairs, make_utterance)
    with write_data_tree(args.data) as staging_directory:
        copy_background(args.background, staging_directory)
        if path_exists(args.background / "lexicon.txt"):
            check_lexicon_coverage(lexicon := build_merged_lexicon(args.background), protocol.enrollment())
            write_lexicon(staging_directory / "lexicon.txt", lexicon)
        write_evaluation_set(staging_directory, "eval", protocol)
        for utterance_id, pcm_path in pcm_paths.items():
            convert_pcm_to_wav(pcm_path, staging_directory / "wav" / f"{utterance_id}.wav")


if __name__ == "__main__":
    run_main(main)
