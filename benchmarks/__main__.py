import argparse
import tempfile

from benchmarks import exec_start, files_run, nextflow, overhead, scale, shrinking, stored_form

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        overhead.jobs,
        overhead.commands,
        overhead.watching,
        overhead.crew,
        nextflow.nextflow,
        nextflow.nextflow_accuracy,
        overhead.start,
        exec_start.exec_true,
        files_run.files,
        scale.released,
        scale.importing,
        scale.scale,
        stored_form.stored_form,
        shrinking.shrink,
    )
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks", description="Each figure is a ratio of CPU times."
)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; default: all")
parser.add_argument("--rounds", type=int, default=5, help="how many turns each side takes")
options = parser.parse_args()
if unknown := set(options.names) - BENCHMARKS.keys():
    parser.error(f"no such benchmark: {', '.join(unknown)}")
for name in options.names or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder:
        BENCHMARKS[name](folder, options.rounds)
