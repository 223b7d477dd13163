#!/usr/bin/env bash
# A job array with a task for each seed of CLIORA, of each ablation and of each of your systems, and a last job that
# draws the tables. Run it on the login node, in the environment that has cliora, with any parameters:
#
#   examples/slurm.sh -p data data/flickr_data -p preset paper -p seeds 0,1,2,3 -p ablations flf,slf
#
# The tasks share one results folder. The first to need a seed's DIORA trains it, and the others wait for that. A task
# that is requeued goes on from its last epoch; after any other failure, give the same command again.
#
# Every job asks for these. Edit them for your cluster:
#SBATCH --job-name=cliora
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

# Given a task's number, trains its row. Given "count", prints how many tasks there are.
task() {
  python - "$@" <<'PYTHON'
import sys

from cliora import ClioraError
from cliora.progress import show_progress
from cliora.workbook import Settings, Study

number, *words = sys.argv[1:]
if len(words) % 3 or set(words[::3]) - {"-p"}:
    sys.exit("usage: slurm.sh [-p NAME VALUE]...")
parameters = dict(zip(words[1::3], words[2::3]))
show_progress()
try:
    settings = Settings(**parameters)
    names = ["cliora", *settings.ablations, *(system.name for system in settings.own_systems())]
    tasks = [(name, seed) for name in names for seed in settings.seeds]
    if number == "count":
        print(len(tasks))
    else:
        name, seed = tasks[int(number)]
        study = Study(Settings(**parameters | {"seeds": seed}))
        study.train("diora", *study.allowed([name]))
except ClioraError as error:
    sys.exit(f"error: {error}")
PYTHON
}

case "${1:-}" in
  train) task "$SLURM_ARRAY_TASK_ID" "${@:2}" ;;
  draw) cliora run ablations figures "${@:2}" ;;
  *)
    count=$(task count "$@" | tail -n 1)  # a file of systems may print too
    array=$(sbatch --parsable --array="0-$((count - 1))" "$0" train "$@")
    sbatch --dependency="afterok:${array%%;*}" --kill-on-invalid-dep=yes "$0" draw "$@"
    ;;
esac
