"""Write a data tree. It is built aside and moved in at the end; a file whose bytes are unchanged is left alone."""

import filecmp
import hashlib
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.paths import is_file, list_matching_paths, path_exists
from sayso.corpus.protocol import CorpusProtocol
from sayso.corpus.utterance import Segment, Utterance, make_id
from sayso.evaluation.protocol import UNKNOWN_LABEL
from sayso.io.atomic import read_json, write_json
from sayso.io.data.directory import convert_utt2spk_to_spk2utt
from sayso.io.tables import write_table
from sayso.io.trials import write_trials

log = logging.getLogger("sayso")

RECORD = ".prepared.json"  # what the tree was made from, and which of its files are ours to replace


def compute_tree_stamp(*inputs: object) -> str:
    """A digest of what a tree is made from, this package's code included."""
    digest = hashlib.sha256(ascii(inputs).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def is_tree_current(dest: Path, stamp: str) -> bool:
    made_from, files = _read_record(dest)
    current = made_from == stamp and all(is_file(dest / name) for name in files)
    if current:
        log.info("%s is up to date.", dest)
    return current


@contextmanager
def write_data_tree(dest: Path, stamp: str = "") -> Iterator[Path]:
    """Yields an empty folder, whose contents replace the tree at `dest` if the block ends well."""
    if not path_exists(dest / RECORD):
        for pattern in ("train", "wav", "lexicon.txt", "*_enroll", "*_test", "fold*"):
            for found in list_matching_paths(dest, pattern):
                raise SaysoError(
                    f"{found} was not made by data preparation, which will not overwrite it. "
                    f"To use that tree as it is, pass --data {dest} to run.sh; otherwise move it away."
                )
    _, old = _read_record(dest)
    write_json(dest / RECORD, {"stamp": None, "files": old})
    draft = dest / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
        new = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if is_file(path))
        write_json(dest / RECORD, {"stamp": None, "files": sorted({*old, *new})})
        for name in set(old) - set(new):
            (dest / name).unlink(missing_ok=True)
            with suppress(OSError):  # fails unless the folder is now empty
                for parent in Path(name).parents[:-1]:
                    (dest / parent).rmdir()
        for name in new:
            if not (is_file(dest / name) and filecmp.cmp(draft / name, dest / name, shallow=False)):
                (dest / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(draft / name, dest / name)
        write_json(dest / RECORD, {"stamp": stamp, "files": new})
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_utterances(folder: Path, utterances: Iterable[Utterance]) -> None:
    """A data directory. `text` is written only if it is known throughout."""
    by_id: dict[str, Utterance] = {}
    for utterance in utterances:
        if (other := by_id.setdefault(utterance.id, utterance)) != utterance:
            raise SaysoError(f"{other.audio} and {utterance.audio} both get the id {utterance.id}. Rename one.")
    speaker = {key: utterance.speaker or key for key, utterance in by_id.items()}
    _write_audio_tables(folder, by_id)
    write_table(folder / "utt2spk", speaker)
    write_table(folder / "spk2utt", convert_utt2spk_to_spk2utt(speaker))
    if all(utterance.text for utterance in by_id.values()):
        write_table(folder / "text", {key: utterance.text for key, utterance in by_id.items()})
    if genders := {speaker[key]: utterance.gender for key, utterance in by_id.items() if utterance.gender}:
        write_table(folder / "spk2gender", genders)
    labels = {key: dict(utterance.labels) for key, utterance in by_id.items()}
    for name in {name for own in labels.values() for name in own}:
        write_table(folder / f"utt2{name}", {key: own.get(name, UNKNOWN_LABEL) for key, own in labels.items()})


def _write_audio_tables(directory: Path, utterances: dict[str, Utterance]) -> None:
    """Write wav.scp, and `segments` if any of `utterances` is part of a recording."""
    if all(utterance.segment is None for utterance in utterances.values()):
        write_table(directory / "wav.scp", {key: utterance.audio for key, utterance in utterances.items()})
        return
    recording_ids = {  # the digest keeps ids distinct when data directories are combined
        path: make_id(Path(path).stem, hashlib.sha256(path.encode()).hexdigest()[:12])
        for path in {utterance.audio for utterance in utterances.values()}
    }
    segments = {}
    for key, utterance in utterances.items():
        start, end, channel = utterance.segment or Segment()
        fields = (recording_ids[utterance.audio], start, -1 if end is None else end, channel)
        segments[key] = " ".join(str(field) for field in fields if field is not None)
    write_table(directory / "wav.scp", {key: path for path, key in recording_ids.items()})
    write_table(directory / "segments", segments)


def write_train_set(root: Path, utterances: Sequence[Utterance]) -> None:
    """train/, with utt2session where sessions are known, for a dev set that is held out from it later."""
    if not utterances:
        raise SaysoError("No speaker is left for training. Add speakers, or put fewer in the other sets.")
    write_utterances(root / "train", utterances)
    if all(utterance.session for utterance in utterances):
        write_table(root / "train" / "utt2session", {utterance.id: utterance.session for utterance in utterances})
    log.info(f"train: {len(utterances):,} utterances, {len({each.speaker for each in utterances}):,} speakers")


def write_evaluation_set(root: Path, name: str, protocol: CorpusProtocol) -> None:
    write_utterances(root / f"{name}_enroll", protocol.enrollment())
    write_utterances(root / f"{name}_test", protocol.tests)
    write_protocol_lists(root, name, protocol)


def write_protocol_lists(root: Path, name: str, protocol: CorpusProtocol) -> None:
    """The files that turn data directories into a set: model2utt, trials and any utt2prompt."""
    models = {model: " ".join(take.id for take in takes) for model, takes in protocol.models.items()}
    write_table(root / f"{name}_enroll" / "model2utt", models)
    trials = protocol.trials
    write_trials(root / f"{name}_test" / "trials", trials)
    if any(test.prompt for test in protocol.tests):
        write_table(root / f"{name}_test" / "utt2prompt", {test.id: test.prompt for test in protocol.tests})
    targets = "no labels" if trials.target is None else f"{trials.target.sum():,} targets"
    log.info(f"{name}: {len(models):,} models, {len(protocol.tests):,} tests, {len(trials.model):,} trials ({targets})")


def _read_record(dest: Path) -> tuple[str | None, list[str]]:
    try:
        record = read_json(dest / RECORD)
        return record["stamp"], record["files"]
    except FileNotFoundError, ValueError, KeyError:
        return None, []
