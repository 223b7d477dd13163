"""Recording how far systems are ahead of a control."""

from collections.abc import Sequence

from cliora.evaluation.intervals import gain_interval, gain_metric
from cliora.evaluation.recording import as_rows
from cliora.workbook.engine import Engine
from cliora.workbook.untrained import Side


def record_gains(engine: Engine, sides: Sequence[Side], control: Side) -> None:
    """In every metric that both sides have, on every held-out split of two images or more."""
    rows, seeds = [], engine.settings.seeds
    for side in {side.name: side for side in sides if side.name != control.name}.values():
        for split in sorted(side.seeds[0].keys() & control.seeds[0].keys()):
            ours, theirs = ([found[split]["tallies"] for found in own.seeds] for own in (side, control))
            gains: dict[str, float] = {}
            for metric in side.seeds[0][split]["scores"]:
                if metric in theirs[0] and len(ours[0][metric]) == len(theirs[0][metric]) > 1:
                    interval = gain_interval([own[metric] for own in ours], [own[metric] for own in theirs])
                    gains |= {gain_metric(metric, part): value for part, value in interval.items()}
            gains |= {"seeds": len(seeds)} | {f"seed_{seed}": seed for seed in seeds} if gains else {}
            rows += as_rows((engine.inputs.corpus.name, side.system, side.variant, split, control.name), gains)
    engine.record({"gains": rows}, {})
