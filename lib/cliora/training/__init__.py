"""Batches and the one trainer. This package needs only torch and numpy to run a step."""

from cliora.training.examples import Examples, predict
from cliora.training.schedule import Schedule
from cliora.training.trainer import train
