"""Captions, their reference trees and boxes, the vocabulary, and word vectors."""

from cliora.corpus.load import load_corpus
from cliora.corpus.pictures import Picture
from cliora.corpus.trees import read_trees
from cliora.corpus.types import Caption, Constituent, Corpus, Phrase
from cliora.corpus.vectors import word_vectors
from cliora.corpus.vocabulary import Vocabulary
