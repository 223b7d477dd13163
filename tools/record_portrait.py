"""Record the detector's proposals for the portrait that notebooks 2 and 5 show. It downloads the detector.

Usage: python tools/record_portrait.py
"""

import numpy as np

from cliora.figures.teaching import PORTRAIT_PROPOSALS, portrait
from cliora.regions import OwlVitExtractor

if __name__ == "__main__":
    ((found, scores),) = OwlVitExtractor().propose([portrait()])
    np.savez_compressed(PORTRAIT_PROPOSALS, scores=scores, **found._asdict())
