"""Captions, their reference trees and boxes, the vocabulary, and word vectors."""

from typing import TYPE_CHECKING

from cliora.aliases import lazy_names
from cliora.corpus.load import load_corpus
from cliora.corpus.pictures import Picture
from cliora.corpus.trees import read_trees
from cliora.corpus.types import Caption, Constituent, Corpus, Phrase
from cliora.corpus.vocabulary import Vocabulary

if TYPE_CHECKING:  # these need NumPy, which most commands that read captions do not
    from cliora.corpus.vectors import word_vectors

__all__ = [
    "Caption",
    "Constituent",
    "Corpus",
    "Phrase",
    "Picture",
    "Vocabulary",
    "load_corpus",
    "read_trees",
    "word_vectors",
]
__getattr__ = lazy_names(__name__)
