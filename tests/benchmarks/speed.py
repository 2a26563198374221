"""Time frmpy beside its peers: python -m tests.benchmarks.speed [rows...]

The ratio is the peer's time over ours. A target is met only if our log-likelihood is no lower.
The select rows show the winning cell's -BIC/2 as their log-likelihood. MB is the memory that a
job adds at its peak; for R that is its heap, uncollected garbage included.
"""

import argparse
import shutil
from functools import cache

from tests.benchmarks.measure import Measurement, Meter, NotMeasuredError
from tests.benchmarks.rows import ROWS
from tests.benchmarks.workloads import WORKLOADS

# Log-likelihoods this close are the same maximum, reached at different tolerances.
SAME_MAXIMUM = 0.01
SIDE = "{:<18}{:>9}{:>16}{:>8}"
LINE = "  {:<51}   {:<51}{:>8}{:>7}  {}"


def parse_arguments():
    programs = {
        side.program.lower()
        for row in ROWS.values()
        for pairing in row.pairings
        for side in (pairing.ours, pairing.peer)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rows", nargs="*", help=f"default: all of {', '.join(ROWS)}")
    add("--seed", type=int, default=0, help="of the simulated data")
    add("--scale", type=float, default=1, help="multiplies n")
    add("--n", type=int, help="rows; people for growth and panel")
    add("--D", type=int, help="responses; covariates for counts, times for growth")
    add("--K", type=int, help="classes")
    add("--repeat", type=int, default=3, help="runs to take the fastest of; long runs go once")
    add("--rscript", action="append", default=[], help="tried before PATH's; repeatable")
    add("--skip", action="append", default=[], type=str.lower, choices=sorted(programs))
    add("--no-peers", action="store_true", help="time only frmpy")
    add("--no-memory", action="store_true", help="omit the extra run that measures memory")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown rows {sorted(unknown)}; choose from {', '.join(ROWS)}")
    if absent := [path for path in arguments.rscript if not shutil.which(path)]:
        parser.error(f"--rscript: cannot run {', '.join(absent)}")
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    if arguments.no_peers:
        arguments.skip += programs - {"frmpy"}
    return arguments


def resized(workload, arguments):
    return workload._replace(
        n=round((arguments.n or workload.n) * arguments.scale),
        D=arguments.D or workload.D,
        K=arguments.K or workload.K,
    )


def describe(side, outcome):
    if not isinstance(outcome, Measurement):
        return f"{side}: {outcome}"
    megabytes = "" if outcome.peak_bytes is None else f"{outcome.peak_bytes / 1e6:.1f}"
    return SIDE.format(str(side), f"{outcome.seconds:.4f}", f"{outcome.llf:.2f}", megabytes)


def judge(ours, peer, target):
    """The ratio, the target and the verdict, as text."""
    goal = "" if target is None else f"{target:g}"
    if not (isinstance(ours, Measurement) and isinstance(peer, Measurement)):
        return "", goal, ""
    ratio = peer.seconds / ours.seconds
    faults = []
    if target is not None and ratio < target:
        faults.append("TOO SLOW")
    if not ours.llf >= peer.llf - SAME_MAXIMUM:
        faults.append("LOWER MAXIMUM")
    return f"{ratio:.2f}", goal, ", ".join(faults) or "met"


def run_row(name, meter, arguments):
    workload = resized(WORKLOADS[ROWS[name].workload], arguments)
    frame = workload.draw(arguments.seed)
    megabytes = frame.memory_usage().sum() / 1e6
    print(f"{name}: {len(frame):,} x {frame.shape[1]} ({megabytes:.1f} MB), K={workload.K}")

    @cache
    def outcome(side):
        if side.program.lower() in arguments.skip:
            return "skipped"
        try:
            return side.measure(meter, frame, workload.K)
        except NotMeasuredError as reason:
            return str(reason)

    for ours, peer, target in ROWS[name].pairings:
        sides = [describe(side, outcome(side)) for side in (ours, peer)]
        print(LINE.format(*sides, *judge(outcome(ours), outcome(peer), target)), flush=True)


def main():
    arguments = parse_arguments()
    rscripts = [path for path in [*arguments.rscript, "Rscript"] if shutil.which(path)]
    meter = Meter(arguments.repeat, not arguments.no_memory, rscripts)
    heading = SIDE.format("", "seconds", "log-likelihood", "MB")
    print(LINE.format(heading, heading, "ratio", "target", ""))
    for name in arguments.rows or ROWS:
        run_row(name, meter, arguments)


if __name__ == "__main__":
    main()
