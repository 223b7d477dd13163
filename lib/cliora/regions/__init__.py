"""Region proposals and their features: extracted from pixels or imported, then stored."""

from cliora.regions.blobs import BlobExtractor
from cliora.regions.extract import Extractor, extract_regions
from cliora.regions.maf import import_maf
from cliora.regions.owlvit import OwlVitExtractor
from cliora.regions.store import Regions, RegionStore

__all__ = [
    "BlobExtractor",
    "Extractor",
    "OwlVitExtractor",
    "RegionStore",
    "Regions",
    "extract_regions",
    "import_maf",
]
