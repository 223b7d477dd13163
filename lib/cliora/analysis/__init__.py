"""What parses show beyond their scores: each mistake, and whether boxes nest as phrases do."""

from cliora.analysis.frames import by_caption, by_phrase, outcomes
from cliora.analysis.nesting import nesting_scores
