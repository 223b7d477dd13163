"""Record the detector's proposals and the patches' vectors for the portrait of notebooks 2 and 5. It downloads both.

Usage: python tools/record_portrait.py
"""

import numpy as np

from cliora.figures.image_tree import PORTRAIT_PATCHES
from cliora.figures.teaching import PORTRAIT_PROPOSALS, portrait
from cliora.regions import OwlVitExtractor, PatchExtractor

if __name__ == "__main__":
    ((found, scores),) = OwlVitExtractor().propose([portrait()])
    np.savez_compressed(PORTRAIT_PROPOSALS, scores=scores, **found._asdict())
    np.save(PORTRAIT_PATCHES, PatchExtractor().encode(portrait()))
