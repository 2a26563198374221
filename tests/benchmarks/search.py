"""How good the maxima are that a default fit finds: python -m tests.benchmarks.search COMMAND

mclust       the cells of mclust_*.json files, each one data set, covariance structure and K
grids        the same cells, as they come out of a default grid of 126 models
mplus        the latent class runs in enumeration.csv, and the hard cases in cases.json
replication  simulated problems: how often ten more searches beat a "replicated" maximum
verdict      models of the real data in FOLDER/data: how often "Not replicated" is deserved
"""

import argparse
import json
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import frmpy
import frmpy.formula.api as fmf
from tests import reference
from tests.benchmarks.problems import problem

REGRESSIONS = [
    ("npreg", "yn ~ x + I(x**2)", {}),
    ("npreg", "yp ~ x", {"family": "poisson"}),
    ("co2data", "CO2 ~ GNP", {}),
    ("biochemists", "art ~ fem + mar + kid5 + ment", {"family": "poisson"}),
    ("airquality", "Ozone ~ Temp + Wind", {}),
    ("ais", "ferr ~ bmi + sex", {}),
    ("chickweight", "weight ~ t", {"groups": "Chick"}),
    ("sleepstudy", "Reaction ~ Days", {"groups": "Subject"}),
]


def timed_fit(model, **options):
    """A failed fit has a log-likelihood of NaN, and so is a miss."""
    began, llf, runs, replicated, spurious = time.process_time(), np.nan, np.nan, False, False
    try:
        fit = model.fit(**options)
        llf, runs, spurious = fit.llf, len(fit.starts), fit.fit.record.spurious
        replicated = fit.fit.record.replicated
    except frmpy.DegenerateFitError:
        pass
    ms = 1000 * (time.process_time() - began)
    return {"llf": llf, "replicated": replicated, "spurious": spurious, "runs": runs, "ms": ms}


def references(arguments):
    """A peers/search_reference.R run fills a folder with such files."""
    for path in sorted((arguments.folder or reference.FOLDER).glob("mclust_*.json")):
        known = json.loads(path.read_text(encoding="utf-8"))
        beside = [path.with_name(known["data"]), path.parent / "data" / known["data"]]
        beside = [file for file in beside if file.exists()]
        frame = pd.read_csv(beside[0]) if beside else reference.frame(known["data"])
        formula = " + ".join(f"Q({column!r})" for column in known["columns"]) + " ~ 1"
        yield path.stem, formula, frame, known["best_known"]


def labels_of(group, cell):
    return {"group": group, "case": f"{cell['model']}, K={cell['K']}", "goal": cell["llf"] - 0.1}


def mclust(arguments):
    for group, formula, frame, cells in references(arguments):
        for cell in cells:
            model = fmf.mixture_mvn(formula, frame, K=cell["K"], model=cell["model"])
            yield labels_of(group, cell) | timed_fit(model, rng=arguments.rng)


def grids(arguments):
    for group, formula, frame, cells in references(arguments):
        began = time.process_time()
        grid = fmf.select(formula, frame, rng=arguments.rng, n_jobs=1)
        ms = 1000 * (time.process_time() - began) / len(grid.table)
        for cell in cells:
            fit = grid[cell["model"], cell["K"]]
            figures = {"llf": fit.llf, "replicated": fit.fit.record.replicated, "ms": ms}
            yield labels_of(group, cell) | figures | {"runs": len(fit.starts)}


def mplus(arguments):
    folder = arguments.folder
    patterns = pd.read_csv(folder / "data" / "patterns.csv.gz")
    for run in pd.read_csv(folder / "enumeration.csv").itertuples():
        frame = patterns[patterns["table"] == run.table].dropna(axis=1, how="all")
        formula = " + ".join(frame.filter(regex=r"^y\d")) + " ~ 1"
        model = fmf.lca(formula, frame, K=run.K, freq_weights="count")
        labels = {"group": "enumeration", "case": f"table {run.table}, K={run.K}"}
        yield labels | {"goal": run.llf - 0.02} | timed_fit(model, rng=arguments.rng)
    for name, case in json.loads((folder / "cases.json").read_text(encoding="utf-8")).items():
        if "hard search" in case["kind"]:
            frame, (K, columns) = pd.read_csv(folder / case["data"]), [*case["model"].values()][:2]
            formula = " + ".join(columns) + " ~ 1"
            if "binary" in case["model"]:
                model = fmf.lca(formula, frame, K=K)
            else:
                model = fmf.mixture_mvn(formula, frame, K=K, model="VVI")
            for rng in range(10):
                labels = {"group": name, "case": f"rng={rng}", "goal": case["llf"] - 0.02}
                yield labels | timed_fit(model, rng=rng)


def replication(arguments):
    for seed in range(arguments.rng, arguments.rng + arguments.problems):
        kind, model = problem(seed)
        found = timed_fit(model)
        if found["replicated"] and not found["spurious"]:
            others = [timed_fit(model, rng=rng) for rng in range(1, 11)]
            longer = np.nanmax([fit["llf"] for fit in [found, *others] if not fit["spurious"]])
            yield {"group": kind, "case": seed, "goal": longer - 0.1} | found


def real_models(folder):
    def read(name):
        return pd.read_csv(folder / "data" / f"{name}.csv")

    for name in ["airquality", "body", "geyser", "hawks", "holzinger", "olive", "wdbc"]:
        frame = read(name).select_dtypes("number").dropna()
        frame = frame.loc[:, frame.nunique() > 25].iloc[:600, -5:]
        for model, K in product(["EEE", "VVI", "VVV"], [2, 3, 4, 5]):
            yield frmpy.MixtureMVN(frame, K=K, model=model, missing_values=[])
    for (name, formula, keywords), K in product(REGRESSIONS, [2, 3]):
        yield fmf.mixture(formula, read(name), K=K, **keywords)


def verdict(arguments):
    """Print how often the summary doubts a maximum, by what two other seeds find."""
    agreed, beaten = [], []
    for model in real_models(arguments.folder):
        fits = pd.DataFrame([timed_fit(model, rng=arguments.rng + seed) for seed in range(3)])
        fits = fits[~fits["spurious"]].dropna()
        gaps = fits["llf"].max() - fits["llf"]
        if len(fits) == 3 and gaps.max() < 0.05:
            agreed += list(~fits["replicated"])
        beaten += list(~fits["replicated"][gaps > 0.5])
    print(f"Doubted: {sum(agreed)} of {len(agreed)} maxima that three seeds agree on,")
    print(f"and {sum(beaten)} of {len(beaten)} that another seed beats by more than 0.5.")


def summarise(fits):
    return {
        "fits": len(fits),
        "reached %": 100 * (fits["llf"] >= fits["goal"]).mean(),
        "replicated %": 100 * fits["replicated"].mean(),
        "runs": fits["runs"].mean(),
        "ms a fit": fits["ms"].mean(),
    }


def main():
    commands = {command.__name__: command for command in (mclust, grids, mplus, replication)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("command", choices=[*commands, "verdict"])
    add("folder", nargs="?", type=Path, help="of the references; for mclust, tests/reference")
    add("--rng", type=int, default=0, help="of the fits; for replication, the first problem")
    add("--problems", type=int, default=500, help="for replication")
    arguments = parser.parse_args()
    if arguments.command in ("mplus", "verdict") and not arguments.folder:
        parser.error(f"{arguments.command} needs a folder")
    warnings.simplefilter("ignore")
    if arguments.command == "verdict":
        return verdict(arguments)
    fits = pd.DataFrame(commands[arguments.command](arguments))
    table = {name: summarise(group) for name, group in [*fits.groupby("group"), ("all", fits)]}
    print(pd.DataFrame.from_dict(table, orient="index").round(1).to_string())
    if len(misses := fits[~(fits["llf"] >= fits["goal"])]):
        print("\nMissed:", misses.round(2).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
