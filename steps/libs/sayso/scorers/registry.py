"""The scorer class of each `type` in a system's YAML file. Bundles store these types, so they never change."""

from pkgutil import resolve_name

from sayso.scorers.base import Scorer

# Classes are named by strings, so that a system imports only its own scorers, and is not retrained for the others.
SCORER_CLASS_NAMES = {
    "channel": "sayso.scorers.channel:ChannelScorer",
    "dtw": "sayso.scorers.phrase.dtw:DtwScorer",
    "embedding": "sayso.scorers.speaker.embedding:EmbeddingScorer",
    "gmm_classes": "sayso.scorers.speaker.gmm_classes:GmmClassScorer",
    "gmm_hmm": "sayso.scorers.speaker.gmm_hmm:GmmHmmScorer",
    "gmm_ubm": "sayso.scorers.speaker.gmm_ubm:GmmUbmScorer",
    "hmm_classes": "sayso.scorers.speaker.hmm_classes:HmmClassScorer",
    "ivector": "sayso.scorers.speaker.ivector:IvectorScorer",
    "neural": "sayso.scorers.speaker.neural:NeuralScorer",
    "neural_format_1": "sayso.bundle.migrations.neural_format_1:NeuralFormat1Scorer",
    "quality": "sayso.scorers.quality:QualityScorer",
    "supervector": "sayso.scorers.speaker.supervector:SupervectorScorer",
    "template": "sayso.scorers.phrase.template:TemplateScorer",
    "words": "sayso.scorers.phrase.words:WordScorer",
    "xvector": "sayso.scorers.speaker.xvector:XvectorScorer",
}


def get_scorer_class(scorer_type: str) -> type[Scorer] | None:
    """Return the class of `scorer_type`, importing its module, or None if the type is not registered."""
    class_name = SCORER_CLASS_NAMES.get(scorer_type)
    return None if class_name is None else resolve_name(class_name)


def list_scorer_types() -> list[str]:
    """Return the registered types in alphabetical order."""
    return sorted(SCORER_CLASS_NAMES)
