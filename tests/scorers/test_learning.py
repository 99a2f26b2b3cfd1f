"""Each scorer's raw columns on synthetic speech, compared with an untrained or unsupervised control.

Fusion can mask a scorer that failed to train, and even an untrained scorer discriminates speakers slightly.
"""

import json
import random
import shutil
from collections import defaultdict
from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
import pytest
import yaml

from sayso.corpus.synthetic import generate_corpus
from sayso.evaluation.metrics import compute_eer
from sayso.io.audio import read_audio
from sayso.io.kaldi.archive import write_archive
from sayso.io.trials import TRIAL_TYPES, read_trials
from sayso.models.ivector.extractor import TotalVariabilityModel
from support.columns import RawScoreTable
from support.models import compute_reference_log_likelihood
from support.runs import TINY_CORPUS_SIZE, RecipeRun
from support.trees import read_text_table, write_text_table

CORPUS_SIZE = replace(TINY_CORPUS_SIZE, train_speakers=24, train_repetitions=8, dev_speakers=0, eval_speakers=0)
FRONT_ENDS = {"mfcc": {"cepstra": 20}, "fbank": {"kind": "fbank", "filters": 40}}
UNSUPERVISED_BACKEND = {"backend": {"nuisance": 0}}  # uses no speaker labels, so it cannot compensate for its scorer
GMM_SCORERS = {  # keyed by summary column
    "gmm_ubm.score": {"gaussians": 32},
    "by_gender.score": {"type": "gmm_ubm", "gaussians": 32, "by_gender": True, "map_factor": 0.5},
    "gmm_classes.sum": {"gaussians": 32, "with_sum": True, "prior_frames": 4},
    "synchronous.synchronous": {"type": "gmm_classes", "gaussians": 32, "score": "synchronous"},
    "viterbi.viterbi": {"type": "gmm_classes", "gaussians": 32, "score": "viterbi"},
    "gmm_hmm.score": {},
    "retrained_states.score": {"type": "gmm_hmm", "gaussians": 200},
    "hmm_classes.sum": {"with_sum": True, "prior_frames": 4},
    "supervector.score": {"gaussians": 32, "aligned": False, **UNSUPERVISED_BACKEND},
    "aligned.score": {"type": "supervector", **UNSUPERVISED_BACKEND},
}


def make_network_settings(step_count):
    return {"type": "neural", "width": 64, "min_steps": step_count, "max_steps": step_count, **UNSUPERVISED_BACKEND}


def create_run(data_directory, directory, system_config):
    (directory / "system.yaml").write_text(yaml.safe_dump(system_config))
    return RecipeRun(data_directory, directory / "exp", str(directory / "system.yaml"))


def train_scorers(data_directory, directory, **scorers):
    hmm = {"gaussians": 200, "rounds": 4, "updates": 1}
    run = create_run(data_directory, directory, {"features": FRONT_ENDS, "hmm": hmm, "scorers": scorers})
    run.run_in_process("--stop-stage", 2, "--sets", "held_out")
    return RawScoreTable(run, "held_out")


def split_sessions(data_directory):
    """Split each speaker's eight sessions: the first four form `train` and `seen`, and the rest `held_out`."""
    tables = {name: read_text_table(data_directory / "train" / name) for name in ("wav.scp", "utt2spk", "text")}
    utterance_groups = defaultdict(list)
    for name, speaker in tables["utt2spk"].items():
        utterance_groups[speaker, tables["text"][name]].append(name)

    def write_split(split_name, sessions):
        (data_directory / split_name).mkdir()
        for name, rows in tables.items():
            write_text_table(
                data_directory / split_name / name,
                {key: rows[key] for utterance_ids in utterance_groups.values() for key in utterance_ids[sessions]},
            )

    shutil.rmtree(data_directory / "train")
    write_split("train", slice(4))
    trial_labels = {(True, True): "target TC", (True, False): "nontarget TW", (False, True): "nontarget IC"}
    for name, enrollment_sessions, test_sessions in [
        ("seen", slice(2), slice(2, 4)),
        ("held_out", slice(4, 6), slice(6, 8)),
    ]:
        write_split(f"{name}_enroll", enrollment_sessions)
        write_split(f"{name}_test", test_sessions)
        write_text_table(
            data_directory / f"{name}_enroll/model2utt",
            {
                utterance_ids[0]: " ".join(utterance_ids[enrollment_sessions])
                for utterance_ids in utterance_groups.values()
            },
        )
        trials = [
            f"{utterance_ids[0]} {test} {trial_labels[speaker == test_speaker, phrase == test_phrase]}\n"
            for ((speaker, phrase), utterance_ids), ((test_speaker, test_phrase), tests) in product(
                utterance_groups.items(), repeat=2
            )
            if speaker == test_speaker or phrase == test_phrase
            for test in tests[test_sessions]
        ]
        (data_directory / f"{name}_test/trials").write_text("".join(trials))


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("learning") / "data"
    generate_corpus(data_directory, CORPUS_SIZE)
    split_sessions(data_directory)
    return data_directory


def copy_with_speaker_labels(corpus_directory, directory, relabel):
    """Return a copy of the corpus tables in which `relabel(labels)` replaces the training speaker labels."""
    data_directory = shutil.copytree(corpus_directory, directory / "data", ignore=shutil.ignore_patterns("wav"))
    speakers = read_text_table(data_directory / "train/utt2spk")
    write_text_table(data_directory / "train/utt2spk", dict(zip(speakers, relabel(list(speakers.values())))))
    return data_directory


def shuffle_labels(labels):
    return random.Random(0).sample(labels, len(labels))


@pytest.fixture(scope="module")
def network_scores(corpus_directory, tmp_path_factory):
    word_scorers = {"words": {}, "untrained_words": {"type": "words", "networks": "untrained"}}
    return train_scorers(
        corpus_directory,
        tmp_path_factory.mktemp("networks"),
        neural=make_network_settings(300),
        untrained=make_network_settings(1),
        **word_scorers,
    )


@pytest.fixture(scope="module")
def gmm_scores(corpus_directory, tmp_path_factory):
    scorers = {column.split(".")[0]: settings for column, settings in GMM_SCORERS.items()}
    controls = {
        "one_gaussian": {"type": "gmm_ubm", "gaussians": 1},
        "one_per_state": {"type": "gmm_hmm", "gaussians": 1},
    }
    return train_scorers(corpus_directory, tmp_path_factory.mktemp("mixtures"), **scorers, **controls, template={})


def test_network_reduces_eer_with_speaker_labels(network_scores, corpus_directory, tmp_path):
    """Compare with a network trained without speaker labels, since state and phrase targets also encode speakers."""
    one_speaker = copy_with_speaker_labels(corpus_directory, tmp_path, lambda names: ["all"] * len(names))
    unlabeled_scores = train_scorers(one_speaker, tmp_path, neural=make_network_settings(300))
    labeled_eer, unlabeled_eer = (
        RawScoreTable(scores.run, "seen").compute_eer("neural.voice") for scores in (network_scores, unlabeled_scores)
    )
    assert labeled_eer < 0.5 * unlabeled_eer


def test_network_generalizes_to_held_out_sessions(network_scores):
    assert network_scores.compute_eer("neural.voice") < 0.6 * network_scores.compute_eer("untrained.voice")


def test_network_loss_decreases_between_passes(network_scores):
    (curve_path,) = network_scores.run.output_directory.glob("curves/*neural*")
    first_loss, second_loss = (point["loss"] for point in json.loads(curve_path.read_text()))
    assert second_loss < 0.8 * first_loss


def test_network_training_reduces_eer_of_every_phrase_column(network_scores):
    columns = list(
        zip(
            network_scores.get_score_names("words", "phrase"),
            network_scores.get_score_names("untrained_words", "phrase"),
        )
    )
    assert columns
    for trained_column, untrained_column in columns:
        assert network_scores.compute_eer(trained_column, "TW") < 0.2 * network_scores.compute_eer(
            untrained_column, "TW"
        ), trained_column


@pytest.mark.parametrize("column", GMM_SCORERS)
def test_gmm_scorer_has_lower_eer_than_single_gaussian(gmm_scores, column):
    """Compare with one Gaussian, which has no speaker information after per-recording mean normalization."""
    assert gmm_scores.compute_eer(column) < 0.7 * gmm_scores.compute_eer("one_gaussian.score")


def test_retrained_state_gmms_increase_held_out_likelihood(gmm_scores, corpus_directory):
    system, text = gmm_scores.system, read_text_table(corpus_directory / "held_out_test/text")
    name, path = next(iter(read_text_table(corpus_directory / "held_out_test/wav.scp").items()))
    batch = system.extract_batch([read_audio(path).samples], system.resolve_text(text[name]))
    frames = list(zip(batch.get_features("mfcc").data, batch.alignment.pdf_ids))
    state_gmms, state_gaussians, global_gaussian = (
        system.scorers[name].ubm for name in ("retrained_states", "one_per_state", "one_gaussian")
    )
    log_likelihoods = [
        np.mean([compute_reference_log_likelihood(ubm, frame, pdf) for frame, pdf in frames])
        for ubm in (state_gmms, state_gaussians)
    ]
    assert (
        log_likelihoods[0]
        > log_likelihoods[1]
        > np.mean([compute_reference_log_likelihood(global_gaussian, frame) for frame, _ in frames]) + 1
    )


def test_template_has_lower_wrong_phrase_eer_than_gmm_ubm(gmm_scores):
    assert gmm_scores.compute_eer("template.score", "TW") < 0.5 * gmm_scores.compute_eer("gmm_ubm.score", "TW")


def test_trained_ivector_extractor_has_lower_eer_than_random_projection(corpus_directory, tmp_path_factory):
    ivector = {"dimension": 20, **UNSUPERVISED_BACKEND}
    trained_scores = train_scorers(corpus_directory, tmp_path_factory.mktemp("learned"), ivector=ivector)
    with mock.patch.object(
        TotalVariabilityModel,
        "from_stats",
        lambda stats: TotalVariabilityModel.create_random(*stats.cross_products.shape),
    ):
        untrained_scores = train_scorers(corpus_directory, tmp_path_factory.mktemp("random"), ivector=ivector)
    assert trained_scores.compute_eer("ivector.score") < 0.6 * untrained_scores.compute_eer("ivector.score")


@pytest.mark.parametrize("backend", [{"nuisance": 8}, {"nuisance": 0, "scoring": "plda"}], ids=["cosine", "plda"])
def test_backend_learns_speaker_subspace_from_labels(corpus_directory, tmp_path_factory, backend):
    """Use 8 speaker and 8 session dimensions of equal variance, which only the labels can distinguish."""

    def measure_eer(relabel):
        rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("vectors")
        data_directory = copy_with_speaker_labels(corpus_directory, directory, relabel)
        speaker_means = defaultdict(lambda: rng.normal(size=8))
        for split_name in ("train", "held_out_enroll", "held_out_test"):
            vectors = [
                (name, np.r_[rng.normal(speaker_means[speaker], 0.2), rng.normal(size=8)].astype(np.float32))
                for name, speaker in read_text_table(corpus_directory / split_name / "utt2spk").items()
            ]
            write_archive(
                data_directory / split_name / "xvector.ark", vectors, data_directory / split_name / "xvector.scp"
            )
        system = {"features": {"embedding": {"kind": "archive"}}, "scorers": {"embedding": {"backend": backend}}}
        run = create_run(data_directory, directory, system)
        run.run_in_process("--stop-stage", 4, "--sets", "held_out")
        scores = np.array(list(run.read_scores("held_out").values()))
        trial_type = read_trials(data_directory / "held_out_test/trials").trial_type
        return compute_eer(scores[trial_type == TRIAL_TYPES.index("TC")], scores[trial_type == TRIAL_TYPES.index("IC")])

    assert measure_eer(list) < 0.5 * measure_eer(shuffle_labels)
