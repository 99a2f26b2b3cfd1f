"""UBM initialization, and the shards that each EM pass reads."""

import numpy as np
import pytest

from sayso.core.arrays import Ragged
from sayso.features.frontend import Fbank
from sayso.scorers.batch import Batch, InputSettings, RecordingStreams, ScorerContext
from sayso.scorers.training_set import TrainingSet
from sayso.training import gmm as gmm_training

CONTEXT, SETTINGS = ScorerContext({"mfcc": Fbank(filters=2, normalization="none")}), InputSettings()


class InMemoryTrainingSet(TrainingSet):
    """A training set with one recording per shard, which records the rows of each pass and all checkpoints."""

    def __init__(self, recordings, initial_checkpoint=None):
        self.recordings, self.initial_checkpoint, self.rows_by_pass, self.checkpoints = (
            Ragged.from_arrays(recordings),
            initial_checkpoint,
            [],
            [],
        )
        self.frame_counts, self.shards = self.recordings.lengths, list(np.arange(len(recordings))[:, None])
        self.speakers, self.genders = ["one"] * len(recordings), {}

    def map(self, function, *args, shards):
        self.rows_by_pass.append(np.concatenate(shards).tolist())
        for shard in shards:
            streams = {"mfcc": self.recordings.take(shard)}
            yield function(Batch.from_recordings(CONTEXT, RecordingStreams(len(shard), streams.get)), *args)

    def load_checkpoint(self, name=""):
        return self.initial_checkpoint

    def save_checkpoint(self, pass_count, arrays, name="", **metrics):
        self.checkpoints.append((pass_count, arrays, metrics))


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(gmm_training, "MIN_SAMPLE_FRAMES", 1000)
    monkeypatch.setattr(gmm_training, "FRAMES_PER_GAUSSIAN", 1)


def make_noise_recordings(*lengths):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((length, 2), np.float32) for length in lengths]


def train_small_ubm(training_set, gaussian_count=8, pass_count=7):
    return gmm_training.train_ubm(training_set, SETTINGS, gaussian_count, pass_count)[0]


def test_ubm_initializes_half_of_gaussians_from_distinct_frames():
    training_set = InMemoryTrainingSet([*make_noise_recordings(100), np.zeros((900, 2), np.float32)])
    means = gmm_training._initialize_from_random_frames(training_set, training_set.shards, SETTINGS, 8).means
    assert len(np.unique(means, axis=0)) == 8 and np.isin(means, training_set.recordings.data).all()
    train_small_ubm(training_set, gaussian_count=16)
    assert training_set.checkpoints[0][2]["gaussians"] == 8


def test_ubm_passes_rotate_shards_and_last_two_read_all():
    train_small_ubm(training_set := InMemoryTrainingSet(make_noise_recordings(*[600] * 5)))
    assert training_set.rows_by_pass[1:] == [[0, 1], [2, 3], [4, 0], [1, 2], [3, 4], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4]]


def test_small_last_shard_removes_no_gaussians():
    train_small_ubm(training_set := InMemoryTrainingSet(make_noise_recordings(1200, 1200, 30)), pass_count=12)
    gaussian_counts = [metrics["gaussians"] for _, _, metrics in training_set.checkpoints]
    assert gaussian_counts == sorted(gaussian_counts) and gaussian_counts[-1] == 8


def test_ubm_training_resumes_exactly_from_any_checkpoint():
    recordings = make_noise_recordings(600, 700, 500, 600, 20)
    expected = train_small_ubm(training_set := InMemoryTrainingSet(recordings))
    for pass_count, arrays, _ in training_set.checkpoints:
        assert (
            train_small_ubm(InMemoryTrainingSet(recordings, (pass_count, arrays))).means.tolist()
            == expected.means.tolist()
        )
