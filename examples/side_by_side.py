"""Train on a folder of your own region features, and list where that row and the stock one disagree.

python examples/side_by_side.py path/to/corpus path/to/features
"""

import sys

import pandas as pd

from cliora.systems import SYSTEMS
from cliora.workbook import Settings, Study


def disagreements(study: Study, features: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The validation captions whose F1 differs, and the phrases that only one of the two grounds."""
    mine = SYSTEMS["cliora"].vary("mine", regions=features)
    study.compare(mine)
    captions, phrases = study.by_caption("cliora", mine), study.by_phrase("cliora", mine)
    return captions[captions.f1_cliora != captions.f1_mine], phrases[phrases.right_cliora != phrases.right_mine]


if __name__ == "__main__":
    _, corpus, features = sys.argv
    print(*disagreements(Study(Settings(data=corpus)), features), sep="\n\n")
