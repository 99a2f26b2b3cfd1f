from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest

from sayso.core.arrays import Ragged
from sayso.core.errors import SaysoError
from sayso.io.kaldi.model import HmmState
from sayso.io.lexicon import Lexicon
from sayso.models.hmm import viterbi
from sayso.models.hmm.em import build_whole_word_lexicon, make_gaussian_schedule, make_untrained_hmm
from sayso.models.hmm.emissions import Emissions
from sayso.models.hmm.settings import HmmSettings
from sayso.models.hmm.transitions import TransitionModel
from support.models import make_random_gmm_set

LEXICON = Lexicon({"a": [("x",), ("y", "x")], "b": [("y",)], "c": [("x",), ("y",), ("z",), ("z", "x"), ("z", "y")]})


def make_random_hmm(seed):
    rng, hmm = np.random.default_rng(seed), make_untrained_hmm(LEXICON, ["a b c"], 3)
    transitions = hmm.transitions.estimate_probabilities(rng.uniform(5, 50, len(hmm.transitions.log_probs)))
    gmms = make_random_gmm_set(rng, [2] * len(hmm.gmms.gaussian_counts))
    return replace(hmm, transitions=transitions, gmms=gmms), rng


def enumerate_paths(hmm, phrase, frame_count):
    """Return all (paths, frame_count) transition-id sequences for `phrase`, derived from the topology alone."""
    transitions, optional_silence = hmm.transitions, [(), ("SIL",)]

    @cache
    def enumerate_suffixes(phones, state, remaining_frames):
        if not phones or not remaining_frames:
            return [] if phones or remaining_frames else [()]
        is_outgoing = (transitions.phone_ids == hmm.phone_ids[phones[0]]) & (transitions.source_states == state)
        paths = []
        for arc in np.flatnonzero(is_outgoing[1:]) + 1:
            next_phones, next_state = (
                (phones[1:], 0) if transitions.is_phone_final[arc] else (phones, transitions.destination_states[arc])
            )
            paths += [(arc, *path) for path in enumerate_suffixes(next_phones, next_state, remaining_frames - 1)]
        return paths

    choices = [
        optional_silence,
        *(alternatives for word in phrase.split() for alternatives in (LEXICON.pronunciations[word], optional_silence)),
    ]
    return np.array(
        [path for sequence in product(*choices) for path in enumerate_suffixes(sum(sequence, ()), 0, frame_count)]
    )


def compute_step_scores(hmm, paths, frames):
    """Return the emission scores and the outgoing arc scores of `paths`, each of shape (paths, frames)."""
    emissions = hmm.gmms.compute_log_likelihoods(frames)[hmm.transitions.pdf_ids[paths], np.arange(len(frames))]
    return emissions, hmm.transitions.arc_scores[paths]


def make_irregular_hmm(hmm, rng):
    """Return `hmm` with a state that has no self-loop and phones with tied pdfs, as Kaldi models may have."""
    original, (x, y, z) = hmm.transitions, (hmm.phone_ids[name] for name in "xyz")
    topology = {**original.topology, y: (original.topology[y][0], HmmState(1, ((2, 1.0),)), original.topology[y][2])}
    triples = original.triples.copy()
    triples[triples[:, 0] == z, 2] = original.get_phone_pdfs(x)
    id_count = len(original.log_probs) - 1
    transitions = TransitionModel(topology, triples, np.zeros(id_count)).estimate_probabilities(
        rng.uniform(5, 50, id_count) ** 2
    )
    return replace(hmm, transitions=transitions)


@pytest.mark.parametrize("has_irregular_topology", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_viterbi_matches_exhaustive_search(seed, has_irregular_topology):
    hmm, rng = make_random_hmm(seed)
    hmm = make_irregular_hmm(hmm, rng) if has_irregular_topology else hmm
    cases = [("a", 8), ("a b", 9), ("c", 7), ("b", 3), ("", 5), ("b c", 8)]
    frames = Ragged.from_arrays([3 * rng.normal(size=(length, 3)) for _, length in cases])
    alignment = hmm.align_frames(frames, [phrase for phrase, _ in cases])
    for (phrase, length), recording, transition_ids in zip(cases, frames, alignment.transition_ids, strict=True):
        paths = enumerate_paths(hmm, phrase, length)
        best_path = paths[np.add(*compute_step_scores(hmm, paths, recording)).sum(axis=1).argmax()]
        assert sorted(transition_ids) == sorted(best_path)  # Kaldi's order puts self-loops last
        assert hmm.transitions.pdf_ids[transition_ids].tolist() == hmm.transitions.pdf_ids[best_path].tolist()


def find_best_pruned_path(hmm, phrase, frames, beam):
    """Return the best enumerated path after pruning, at each frame, those more than `beam` below the maximum."""
    paths = enumerate_paths(hmm, phrase, len(frames))
    emissions, arc_scores = compute_step_scores(hmm, paths, frames)
    prefix_scores = np.cumsum(emissions + arc_scores, axis=1) - arc_scores
    is_active = np.ones(len(paths), bool)
    for scores in prefix_scores.T:
        is_active &= scores >= scores[is_active].max() - 10 * beam  # Kaldi's acoustic scale is 0.1
    return paths[is_active][(prefix_scores + arc_scores)[is_active, -1].argmax()]


def test_beam_search_matches_reference_pruning():
    changed_count = 0
    for seed, phrase, beam in product(range(3), ["b", "a b"], [0.3, 1]):
        hmm, rng = make_random_hmm(seed)
        frames = Ragged.from_arrays([3 * rng.normal(size=(length, 3)) for length in (7, 8)])
        exact, pruned = (
            hmm.align_frames(frames, [phrase] * 2, search_beam).transition_ids for search_beam in (None, beam)
        )
        for recording, transition_ids in zip(frames, pruned, strict=True):
            assert sorted(transition_ids) == sorted(find_best_pruned_path(hmm, phrase, recording, beam))
        table_alignment = hmm.align_emissions(
            hmm.make_emissions(frames.data, None), frames.start_offsets, frames.lengths, phrase, beam
        )
        assert table_alignment.transition_ids.data.tolist() == pruned.data.tolist()
        changed_count += (exact.data != pruned.data).any()
    assert changed_count > 4


def test_lazy_emissions_match_table_and_skip_pruned_states():
    hmm, rng = make_random_hmm(0)
    hmm = replace(hmm, gmms=make_random_gmm_set(rng, rng.integers(1, 6, len(hmm.gmms.gaussian_counts))))
    frames, pdfs = rng.normal(size=(140, 3)), hmm.graph_compiler.compile_graph("b a").used_pdfs[0]
    expected, computed_counts = hmm.gmms.compute_log_likelihoods(frames, pdfs), {}
    for beam in (None, 0.3):
        emissions = Emissions.from_gmms(hmm.gmms, frames, pdfs)
        hmm.align_with_emission_function(lambda *_, result=emissions: result, np.array([85, 55]), ["b a"] * 2, beam)
        is_computed = ~np.isnan(emissions.score_table)
        np.testing.assert_allclose(emissions.score_table[is_computed], expected[is_computed], rtol=1e-5)
        computed_counts[beam] = is_computed.sum()
    assert len(frames) <= computed_counts[0.3] < computed_counts[None]


@pytest.mark.parametrize("dimension", [2, 4])
def test_align_frames_rejects_feature_dimension_mismatch(dimension):
    hmm, rng = make_random_hmm(0)
    with pytest.raises(SaysoError, match=f"must equal the HMM dimension 3, got {dimension}"):
        hmm.align_frames(Ragged.from_arrays([rng.normal(size=(30, dimension))]), ["a b"], beam=10)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("beam", [None, 10])
@pytest.mark.parametrize("value", [1e20, np.inf, np.nan])
def test_float32_overflow_fails_only_affected_recording(value, beam):
    hmm, rng = make_random_hmm(0)
    recordings = [rng.normal(size=(length, 3)) for length in (21, 9, 0, 20)]
    recordings[1][0, 1] = value  # in a tile that the first recording computes
    alignment = hmm.align_frames(Ragged.from_arrays(recordings), ["a b"] * 4, beam)
    assert alignment.is_aligned.tolist() == [True, False, False, True]
    for index in (0, 3):
        assert (
            alignment.transition_ids[index].tolist()
            == hmm.align_frames(Ragged.from_arrays([recordings[index]]), ["a b"], beam).transition_ids.data.tolist()
        )


def test_alignment_is_invariant_to_large_score_offset():
    hmm, rng = make_random_hmm(0)
    table = np.round(8 * hmm.gmms.compute_log_likelihoods(rng.normal(size=(300, 3)))) / 8  # so that the shift is exact
    unshifted, shifted = (
        hmm.align_emissions(
            Emissions.from_table(table - shift), np.array([0]), np.array([300]), "a b c", None
        ).transition_ids.data
        for shift in (0, 2**20)
    )
    assert unshifted.all() and shifted.tolist() == unshifted.tolist()


def test_narrow_window_reaches_final_node_for_wrong_transcript(monkeypatch):
    monkeypatch.setattr(viterbi, "MAX_TRELLIS_ELEMENTS", 1)
    monkeypatch.setattr(viterbi, "MIN_WINDOW_NODES", 70)
    hmm, rng = make_random_hmm(2)
    frames = Ragged.from_arrays([3 * rng.normal(size=(length, 3)) for length in (179, 180, 200, 2000)])
    alignment = hmm.align_frames(frames, [" ".join(["a b c"] * 20)] * 4)
    assert alignment.is_aligned.tolist() == [False, True, True, True]
    assert all([word for word, _, _ in alignment.get_word_segments(index)] == list(range(60)) for index in (1, 2, 3))


def test_window_spans_all_pronunciations_of_word(monkeypatch):
    monkeypatch.setattr(viterbi, "MAX_TRELLIS_ELEMENTS", 1)
    hmm = make_untrained_hmm(Lexicon({"w": list(product("xyz", repeat=4))[:30]}), ["w"], 3)  # 360 states
    assert hmm.align_frames(Ragged.from_arrays([np.zeros((50, 3))]), ["w w w"]).is_aligned[0]


def test_alignment_follows_backward_arc_to_phone_exit():
    hmm, rng = make_random_hmm(0)
    states = tuple(HmmState(state, ((state, 0.5), (destination, 0.5))) for state, destination in enumerate([2, 3, 1]))
    transitions = replace(hmm.transitions, topology={**hmm.transitions.topology, hmm.phone_ids["y"]: states})
    alignment = replace(hmm, transitions=transitions).align_frames(Ragged.from_arrays([rng.normal(size=(3, 3))]), ["b"])
    assert transitions.source_states[alignment.transition_ids.data].tolist() == [0, 2, 1]


def test_batched_alignment_matches_individual_alignment():
    hmm, rng = make_random_hmm(1)
    phrases = rng.choice(["a b", "c a", "b"], 90, p=[0.7, 0.2, 0.1]).tolist()
    frames = Ragged.from_arrays([2 * rng.normal(size=(rng.integers(4, 30), 3)) for _ in phrases])
    for recording, phrase, transition_ids in zip(
        frames, phrases, hmm.align_frames(frames, phrases).transition_ids, strict=True
    ):
        assert (
            transition_ids.tolist()
            == hmm.align_frames(Ragged.from_arrays([recording]), [phrase]).transition_ids.data.tolist()
        )


def test_alignment_fails_only_for_recordings_shorter_than_phrase():
    hmm, rng = make_random_hmm(0)
    frames = Ragged.from_arrays([rng.normal(size=(length, 3)) for length in (9, 5, 0, 6)])
    alignment = hmm.align_frames(frames, ["a b"] * 4)
    assert alignment.is_aligned.tolist() == [True, False, False, True]
    assert alignment.get_phone_segments(3) == [(hmm.phone_ids["x"], 0, 3), (hmm.phone_ids["y"], 3, 3)]
    assert alignment.get_word_segments(3) == [(0, 0, 3), (1, 3, 3)]


@pytest.mark.parametrize("frames_per_state", [1, 3])
def test_windowed_search_matches_exact_search_on_long_recording(monkeypatch, frames_per_state):
    hmm, rng = make_random_hmm(4)
    words = rng.choice(["a", "b", "c"], 60).tolist()
    phones = [hmm.phone_ids[phone] for word in words for phone in LEXICON.pronunciations[word][0]]
    pdfs = np.repeat([pdf for phone in phones for pdf in hmm.transitions.get_phone_pdfs(phone)], frames_per_state)
    hmm = replace(hmm, gmms=replace(hmm.gmms, means=4 * hmm.gmms.means))
    frames = Ragged.from_arrays([hmm.gmms.means[2 * pdfs] + rng.normal(size=(len(pdfs), 3))])
    exact = hmm.align_frames(frames, [" ".join(words)])
    for name, value in {"MAX_TRELLIS_ELEMENTS": 1000, "MIN_WINDOW_NODES": 70}.items():
        monkeypatch.setattr(viterbi, name, value)
    windowed = hmm.align_frames(frames, [" ".join(words)])
    assert exact.is_aligned[0] and windowed.transition_ids.data.tolist() == exact.transition_ids.data.tolist()


def test_gaussian_schedule_grows_only_between_initial_and_final_rounds():
    settings = HmmSettings(gaussian_count=320, round_count=6, updates_per_round=2)
    assert make_gaussian_schedule(settings, 10) == [[0], [0], [20, 40], [80, 160], [320, 320], [0, 0]]
    settings = HmmSettings(gaussian_count=320, round_count=2, updates_per_round=1)
    assert make_gaussian_schedule(settings, 10) == [[320], [0]]
    assert make_gaussian_schedule(HmmSettings(round_count=1, updates_per_round=1), 10) == [[0]]


def test_whole_word_lexicon_scales_unit_count_with_duration():
    lexicon = build_whole_word_lexicon(["是", "بله", "بله", "hi there"], np.array([20, 40, 60, 70]))
    unit_counts = {word: len(pronunciations[0]) for word, pronunciations in lexicon.pronunciations.items()}
    assert unit_counts == {"是": 2, "بله": 5, "hi": 2, "there": 5}
