"""A synthetic passphrase corpus of configurable size, with ground-truth phone boundaries."""

from sayso.corpus.synthetic.corpus import generate_corpus
from sayso.corpus.synthetic.size import CorpusSize

__all__ = ["CorpusSize", "generate_corpus"]
