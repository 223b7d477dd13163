"""Region proposals and their features: extracted from pixels or imported, then stored."""

from cliora.regions.blobs import BlobExtractor
from cliora.regions.extract import Extractor, extract_regions
from cliora.regions.faster_rcnn import FasterRcnnExtractor
from cliora.regions.imported import import_features
from cliora.regions.owlvit import OwlVitExtractor
from cliora.regions.patches import PatchExtractor
from cliora.regions.store import Regions, RegionStore
from cliora.regions.tree import ImageTree
