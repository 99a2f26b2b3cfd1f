"""The template scorer compared with a reference implementation."""

import numpy as np

from sayso.core.arrays import TrialIndices
from sayso.io.audio import read_audio
from sayso.scorers.batch import Batch
from sayso.scorers.phrase.template import TemplateScorer, TemplateScorerSettings
from sayso.system.trained import System
from support.trees import read_text_table


def normalize_vector(vector):
    return vector / np.linalg.norm(vector)


def test_template_score_equals_cosine_of_state_means(tiny_corpus, tiny_run):
    system, text = System.from_directory(tiny_run.output_directory), read_text_table(tiny_corpus / "eval_enroll/text")
    hmm, paths = system.context.hmm, read_text_table(tiny_corpus / "eval_enroll/wav.scp")
    unlabeled_batch = system.extract_batch([read_audio(paths[name]).samples for name in text])
    labeled_batch = Batch.from_recordings(system.context, unlabeled_batch.recordings, list(text.values()))
    scorer, phrase = TemplateScorer(TemplateScorerSettings(prior_weight=1.5), hmm), labeled_batch.phrases[-1]
    enrollment_rows = np.flatnonzero(np.array(labeled_batch.phrases) == phrase)[-2:]
    claim_batch = labeled_batch.select_with_phrase(np.arange(len(labeled_batch)), phrase)
    models = scorer.stack(scorer.enroll_models([labeled_batch], [enrollment_rows]), phrase)
    scores = scorer.score(models, scorer.observe(claim_batch), TrialIndices.from_counts(1, len(claim_batch)), phrase)[
        :, 0
    ]

    def compute_state_expectations(values):
        gaussian_slices = [hmm.gmms.get_gaussian_slice(pdf) for pdf in range(len(hmm.is_speech_pdf))]
        return np.array([hmm.gmms.weights[rows] @ values[rows] for rows in gaussian_slices])

    means = compute_state_expectations(hmm.gmms.means)
    second_moments = compute_state_expectations(hmm.gmms.variances + hmm.gmms.means**2)
    center = means[hmm.is_speech_pdf].mean(axis=0)
    scale = np.sqrt(second_moments[hmm.is_speech_pdf].mean(axis=0) - center**2)
    states = [pdf for pdf in np.unique(hmm.graph_compiler.compile_graph(phrase).pdf_ids) if hmm.is_speech_pdf[pdf]]
    templates = np.zeros((len(claim_batch), len(states), len(center)))
    features = claim_batch.get_features("mfcc")
    for template, frames, pdfs in zip(templates, features, features.with_data(claim_batch.alignment.pdf_ids)):
        for row, pdf in enumerate(states):
            if pdf in pdfs:
                template[row] = (frames[pdfs == pdf].mean(axis=0) - center) / scale
    model = normalize_vector(
        sum(map(normalize_vector, templates[enrollment_rows]))
        + 1.5 * normalize_vector((means[states] - center) / scale)
    )
    np.testing.assert_allclose(
        scores, [(model * normalize_vector(template)).sum() for template in templates], atol=1e-4
    )
    is_correct_phrase = np.array(labeled_batch.phrases) == phrase
    assert scores[is_correct_phrase].min() > scores[~is_correct_phrase].max()
