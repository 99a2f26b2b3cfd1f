"""Raw per-scorer scores of a set's trials, before fusion."""

import numpy as np

from sayso.core.arrays import TrialIndices
from sayso.evaluation.metrics import compute_eer
from sayso.io.audio import read_audio
from sayso.io.trials import TRIAL_TYPES
from sayso.system.trained import Claims, System
from support.deployment import SpeakerDataset


class RawScoreTable:
    """Raw scores of a run that has completed stage 2. `table["neural.voice"]` has one score per trial."""

    def __init__(self, run, set_name="eval"):
        self.run, self.system = run, System.from_directory(run.output_directory)
        self.dataset = SpeakerDataset(run.data_directory, set_name)
        dataset, trials = self.dataset, self.dataset.trials
        phrases = [self.system.resolve_text(dataset.get_phrase(model)) for model in trials.models]
        models = [
            self._enroll_model(dataset.get_enrollment_paths(model), phrase)
            for model, phrase in zip(trials.models, phrases)
        ]
        test_batch = self.system.extract_batch(
            [read_audio(dataset.get_test_path(test)).samples for test in trials.tests]
        )
        trial_indices = TrialIndices(trials.model, trials.test)
        claims = Claims.from_texts([phrases[model] for model in trials.model])
        raw_scores = self.system.score_trials(
            test_batch, lambda rows: [models[row] for row in rows], trial_indices, claims
        )
        self._values = {spec.name: values for spec, values in zip(self.system.score_specs, raw_scores.T)}

    def __getitem__(self, name):
        return self._values[name]

    def get_score_names(self, scorer, role):
        return [
            spec.name for spec in self.system.score_specs if spec.name.startswith(f"{scorer}.") and spec.role == role
        ]

    def compute_eer(self, name, nontarget_type="IC"):
        """Return the EER of score `name` for targets against the trials of `nontarget_type`."""
        trials = self.dataset.trials
        return compute_eer(
            self[name][trials.target], self[name][trials.trial_type == TRIAL_TYPES.index(nontarget_type)]
        )

    def _enroll_model(self, paths, phrase):
        copy_count = self.system.settings.augment.enroll_copies
        batch = self.system.extract_batch([read_audio(path).samples for path in paths], phrase, copy_count)
        return self.system.enroll_models(batch, [np.arange(len(paths))])[0]
