"""Background statistics are accumulated per phrase, independently of the recording order."""

import numpy as np

from sayso.io.audio import read_audio
from sayso.scorers.speaker import background
from sayso.scorers.speaker.background import BackgroundModel, BackgroundModelSettings
from sayso.system.trained import System
from support.trees import read_text_table


def test_make_phrase_blocks_separates_frequent_phrases_and_merges_rare_ones(monkeypatch):
    monkeypatch.setattr(background, "MIN_BLOCK_RECORDINGS", 3)
    blocks = background._make_phrase_blocks(list("abacbadbab"), max_block_size=3)
    assert [block.tolist() for block in blocks] == [[0, 2, 5], [8], [1, 4, 7], [9], [3, 6]]


def test_extract_vectors_preserves_recording_order(tiny_corpus, tiny_run, monkeypatch):
    monkeypatch.setattr(background, "MIN_BLOCK_RECORDINGS", 2)
    paths, texts = (read_text_table(tiny_corpus / "train" / utterance_id) for utterance_id in ("wav.scp", "text"))
    system = System.from_directory(tiny_run.output_directory)
    utterance_ids = np.random.default_rng(0).permutation(list(paths))[:8]
    model = BackgroundModel(BackgroundModelSettings(), system.context.hmm.gmms)

    def extract_vectors(utterance_ids):
        batch = system.extract_batch(
            [read_audio(paths[utterance_id]).samples for utterance_id in utterance_ids],
            [texts[utterance_id] for utterance_id in utterance_ids],
        )
        return model.extract_vectors(batch, lambda stats: stats.compute_supervectors(len(model.ubm.weights), tau=1))

    np.testing.assert_allclose(
        extract_vectors(utterance_ids),
        np.vstack([extract_vectors([utterance_id]) for utterance_id in utterance_ids]),
        atol=1e-3,
    )
