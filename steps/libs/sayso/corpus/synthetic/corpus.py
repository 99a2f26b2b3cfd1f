"""Synthetic corpus generation: speaker allocation, audio synthesis and data tree output."""

import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sayso.core.errors import SaysoError
from sayso.corpus.protocol import ProtocolSettings, make_protocol
from sayso.corpus.synthetic.language import LEXICON, generate_passphrases, generate_sentence
from sayso.corpus.synthetic.size import CorpusSize
from sayso.corpus.synthetic.voice import SynthesizedSpeech, SyntheticVoice
from sayso.corpus.tree import (
    compute_tree_stamp,
    is_tree_current,
    write_data_tree,
    write_evaluation_set,
    write_train_set,
)
from sayso.corpus.utterance import Utterance, make_wav_scp_entry
from sayso.io.atomic import write_atomically, write_text
from sayso.io.audio import write_wav
from sayso.io.lexicon import Lexicon, write_lexicon

log = logging.getLogger("sayso")

SET_NAMES = ("train", "dev", "eval")
NOTE = """\
This speech is synthetic, so a system trained on it knows only synthetic voices. The figures show that the recipe
works, not how well it does on people.
For real speech, pass a data tree (./run.sh --data DIR), start from your recordings with egs/custom
(docs/own-corpus.md), or run egs/speech_commands on a free corpus.
"""


@dataclass(frozen=True)
class SyntheticSpeaker:
    subset: str
    speaker_index: int
    gender: str
    phrase_session_pairs: list[tuple[int, int]]  # (phrase, session)

    @property
    def name(self) -> str:
        return f"{self.subset}{self.speaker_index:05d}"


def generate_corpus(output_directory: Path, size: CorpusSize = CorpusSize(), seed: int = 0, nj: int = 1) -> None:  # noqa: B008 (frozen)
    """Write a data tree with lexicon.txt and truth.ctm to `output_directory`, unless it is up to date.

    The output does not depend on the thread count `nj`.
    """
    output_directory = Path(os.path.abspath(output_directory))
    speakers = [speaker for subset in SET_NAMES for speaker in make_synthetic_speakers(subset, size)]
    stamp = compute_tree_stamp(size, seed, output_directory)
    if _has_all_audio(output_directory, speakers) and is_tree_current(output_directory, stamp):
        return
    phrases = generate_passphrases(size.phrases, size.seconds)
    with write_data_tree(output_directory, stamp) as staging_directory:
        _reclaim_disk_space(output_directory, sum(len(speaker.phrase_session_pairs) for speaker in speakers), size)
        sets: dict[str, list[Utterance]] = {}
        synthesize_speaker = partial(
            _synthesize_speaker, audio_directory=output_directory / "wav", phrases=phrases, size=size, seed=seed
        )
        with write_atomically(staging_directory / "truth.ctm") as ctm_file, ThreadPoolExecutor(nj) as pool:
            progress = tqdm(speakers, "Synthesizing", unit=" speakers", disable=None, leave=False)
            for speaker, (utterances, ctm) in zip(progress, pool.map(synthesize_speaker, speakers)):
                sets.setdefault(speaker.subset, []).extend(utterances)
                ctm_file.write(ctm.encode())
        write_train_set(staging_directory, sets.pop("train"))
        settings = ProtocolSettings(not size.free_text, size.enrollment, size.max_trials, size.kinds, seed)
        for name, utterances in sets.items():
            write_evaluation_set(staging_directory, name, make_protocol(name, utterances, settings))
        write_lexicon(staging_directory / "lexicon.txt", Lexicon(LEXICON))
        write_text(staging_directory / "NOTE", NOTE)


def make_synthetic_speakers(subset: str, size: CorpusSize) -> list[SyntheticSpeaker]:
    """Return the speakers of `subset`, with utterances assigned round-robin over speakers and phrases.

    Each round is one session.
    """
    speaker_count = getattr(size, f"{subset}_speakers")
    pair_count = speaker_count * size.phrases
    if subset == "train":
        utterance_count = round(pair_count * size.train_repetitions)
    else:
        pair_count = min(pair_count, size.max_models)
        utterance_count = round(pair_count * (size.enrollment + size.tests_per_model))
    if utterance_count > 10**7:
        raise SaysoError(
            f"The {subset} set would have {utterance_count:,} utterances; the maximum is 10,000,000. Reduce "
            f"{subset}_speakers, phrases or the repetitions."
        )
    speakers = [
        SyntheticSpeaker(subset, speaker_index, gender, [])
        for speaker_index, gender in zip(range(min(speaker_count, pair_count)), cycle(size.genders))
    ]
    for utterance_index in range(utterance_count):
        session, pair_index = divmod(utterance_index, pair_count)
        phrase, speaker_index = divmod(pair_index, speaker_count)
        speakers[speaker_index].phrase_session_pairs.append((phrase, session))
    return speakers


def _synthesize_speaker(
    speaker: SyntheticSpeaker, audio_directory: Path, phrases: list[str], size: CorpusSize, seed: int
) -> tuple[list[Utterance], str]:
    """Write the audio of `speaker` under `audio_directory`, and return the utterances and their CTM lines."""
    rng = np.random.default_rng([seed, SET_NAMES.index(speaker.subset), speaker.speaker_index])
    voice = SyntheticVoice.sample_speaker(speaker.gender, rng)
    pronunciation_by_word = {
        word: pronunciations[rng.integers(len(pronunciations))] for word, pronunciations in LEXICON.items()
    }
    sessions = [voice.sample_session(rng) for _ in range(speaker.phrase_session_pairs[-1][1] + 1)]
    is_free_text = size.free_text or (size.free_train_text and speaker.subset == "train")
    utterances, ctm_blocks = [], []
    for phrase, session in sorted(speaker.phrase_session_pairs):
        text = generate_sentence(size.seconds, rng) if is_free_text else phrases[phrase]
        speech = sessions[session].synthesize_speech(
            [pronunciation_by_word[word] for word in text.split()], size.seconds, size.rate, rng
        )
        utterance_id = f"{speaker.name}-p{phrase:02d}-s{session:02d}"
        path = audio_directory / speaker.name / f"{utterance_id}.wav"
        write_wav(path, speech.samples, size.rate)
        utterances.append(
            Utterance(utterance_id, make_wav_scp_entry(path), speaker.name, text, speaker.gender, str(session))
        )
        ctm_blocks.append(_format_ctm(utterance_id, speech))
    return utterances, "".join(ctm_blocks)


def _format_ctm(utterance_id: str, speech: SynthesizedSpeech) -> str:
    boundaries = speech.boundary_seconds.tolist()
    segments = zip(boundaries, boundaries[1:], speech.phones)
    return "".join([f"{utterance_id} 1 {start:.3f} {end - start:.3f} {phone}\n" for start, end, phone in segments])


def _has_all_audio(output_directory: Path, speakers: list[SyntheticSpeaker]) -> bool:
    try:
        return all(
            len(os.listdir(output_directory / "wav" / speaker.name)) >= len(speaker.phrase_session_pairs)
            for speaker in speakers
        )
    except FileNotFoundError:
        return False


def _reclaim_disk_space(output_directory: Path, utterance_count: int, size: CorpusSize) -> None:
    """Remove the audio of a previous corpus, after checking that `utterance_count` new utterances fit on disk."""
    old_directories = [
        directory for subset in SET_NAMES for directory in output_directory.glob(f"wav/{subset}{'[0-9]' * 5}*")
    ]
    available_bytes = shutil.disk_usage(output_directory).free + sum(
        path.stat().st_size for directory in old_directories for path in directory.iterdir()
    )
    required_bytes = 2 * utterance_count * size.seconds * size.rate
    if required_bytes > available_bytes:
        raise SaysoError(
            f"{output_directory}: the corpus requires {required_bytes / 1e9:.1f} GB, but only "
            f"{available_bytes / 1e9:.1f} GB is available. Free disk space, or reduce the corpus size."
        )
    for directory in old_directories:
        shutil.rmtree(directory)
    log.info(f"Synthesizing {utterance_count:,} utterances ({required_bytes / 1e6:,.0f} MB) in {output_directory}")
