"""What the notebooks run on: checked settings, and stages whose artefacts are reused until they are stale."""

from cliora.workbook.part_study import PartStudy
from cliora.workbook.settings import Settings, read_parameters, set_up
from cliora.workbook.study import Study
