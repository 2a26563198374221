"""Survey designs: strata, subpopulations and their bootstrap."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf


def sample():
    """Six strata, whose clusters are numbered from 0 in each. The last has one cluster."""
    rng, n = np.random.default_rng(1), 630
    cluster = rng.permutation(n) % 21
    data = pd.DataFrame({"stratum": cluster // 4, "psu": cluster % 4, "x": rng.normal(size=n)})
    data["y"] = rng.normal(5 * (rng.random(n) < 0.4) + 0.2 * data["stratum"] + 0.5 * data["x"])
    data["inside"] = (cluster % 5 != 1) & (rng.random(n) < 0.8)
    return data.assign(w=rng.uniform(0.5, 3, n), f=rng.integers(1, 4, n), row=range(n))


DATA = sample()


def fit(data=DATA, design=None, K=2, **keywords):
    design = design or {"groups": "psu", "strata": "stratum"}
    model = fmf.mixture("y ~ x", data, K=K, sampling_weights="w", **keywords)
    return model.fit(starts=1, cov_type="cluster", cov_kwds=design)


def linearised(results, clusters, strata):
    scores = pd.DataFrame(results.model.score_obs(results.params), results.classify().index)
    totals = scores.reindex(DATA.index, fill_value=0).groupby([strata, clusters]).sum()
    meat = sum(
        len(z) * np.cov(z.T) if len(z) > 1 else np.outer(z, z) for _, z in totals.groupby(level=0)
    )
    bread = np.linalg.inv(results.model.information(results.params))
    return bread @ meat @ bread


@pytest.mark.parametrize("rows", ["all", "subset", "missing"])
@pytest.mark.parametrize("keys", ["groups strata", "groups", "strata"])
def test_errors_are_those_of_linearisation_over_the_whole_design(keys, rows, monkeypatch):
    monkeypatch.setattr("frmpy.likelihood.MixtureLikelihood.chunk_rows", 25)
    design = {key: {"groups": "psu", "strata": "stratum"}[key] for key in keys.split()}
    data = DATA.assign(y=DATA["y"].where(DATA["inside"])) if rows == "missing" else DATA
    results = fit(data, design, subset=DATA["inside"] if rows == "subset" else None)
    clusters, strata = DATA[design.get("groups", "row")], DATA["stratum"] * ("strata" in design)
    assert_allclose(results.cov_params(), linearised(results, clusters, strata), atol=1e-7)
    used = pd.concat([strata, clusters], axis=1).loc[results.classify().index].drop_duplicates()
    assert results.df_resid_inference == len(used) - used["stratum"].nunique()


def test_frequency_weights_are_repeated_units():
    design, repeated = {"strata": "stratum"}, DATA.loc[DATA.index.repeat(DATA["f"])]
    ours = fit(DATA, design, freq_weights="f", subset=DATA["inside"])
    theirs = fit(repeated, design, subset=repeated["inside"].to_numpy())
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-4)


@pytest.mark.parametrize("remove_data", [False, True])
def test_the_design_is_reported_and_saved(remove_data):
    results, file = fit(), io.BytesIO()
    results.save(file, remove_data)
    opened = frmpy.load(io.BytesIO(file.getvalue()))
    assert_allclose(opened.conf_int(), results.conf_int(), rtol=1e-6)
    for own in (opened, results.membership("~ f")):
        notes = " ".join(own.summary().notes)
        assert "21 clusters in 6 strata, 1 of them with one cluster" in notes
        assert "15 df" in notes


def test_strata_remove_their_own_variance_from_a_stepwise_analysis():
    data = DATA.query("stratum < 5").eval("later = 3 * stratum + w").eval("id = 4 * stratum + psu")
    assert (
        fit(data).distal("later").bse < fit(data, {"groups": "id"}).distal("later").bse / 2
    ).all()


def test_the_bootstrap_of_two_clusters_a_stratum_has_the_variance_of_linearisation():
    results = fit(DATA.assign(psu=DATA["psu"] % 2), K=1, subset=DATA["inside"])
    assert_allclose(results.bootstrap(300, n_jobs=1).bse, results.bse, rtol=0.15)


def test_designs_that_give_no_variance_are_refused():
    with pytest.raises(frmpy.InputError, match="Every stratum has only one cluster"):
        fit(design={"groups": "stratum", "strata": "stratum"})
    with pytest.raises(frmpy.InputError, match="strata must have one value"):
        fit(DATA.assign(stratum=DATA["stratum"].mask(DATA.index == 3)))
    with pytest.raises(frmpy.InputError, match="outside the subset"):
        fit(design={"strata": DATA["stratum"][DATA["inside"]]}, subset=DATA["inside"])
