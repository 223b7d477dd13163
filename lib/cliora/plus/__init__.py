"""CLIORA+, our own model. Each addition is a subclass of the paper's `Cliora`, written on the hooks that any user has.

Notebook 11 teaches and ablates them.
"""

from cliora.plus.geometry import GeometricCliora
from cliora.plus.labels import Labelled
from cliora.plus.lexicon import Lexical
from cliora.plus.minimum_risk import MinimumRisk
from cliora.plus.model import ClioraPlus, Decoders, PlusConfig, combined
from cliora.plus.prior import BoxPrior
from cliora.plus.queries import OwnQueries
from cliora.plus.rules import EnglishRules
from cliora.plus.soft_words import SoftWords
from cliora.plus.spans import WordSpans
from cliora.plus.teacher import Taught
