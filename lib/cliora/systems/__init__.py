"""The systems that the workbook trains, as values that a user can vary. docs/extending.md is the guide."""

from cliora.systems.catalogue import SYSTEMS
from cliora.systems.own import load_systems
from cliora.systems.system import System
