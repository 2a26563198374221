"""Default fits against other programs' maxima, on data that may not be passed on.

Each case has the peer's parameter count, reaches or beats its maximum and, at the same maximum,
has its errors. To add one, move it from `UNSAID` to the function that builds its file's models.
The chains are in tests/markov/test_references.py, and the cases whose data are bundled are in
tests/models/test_references.py.
"""

import numpy as np
import pandas as pd
import pytest

import frmpy.formula.api as fmf
from tests import reference

pytestmark = [reference.needs_outside, pytest.mark.filterwarnings("ignore::UserWarning")]

# What a case, or a whole file, needs that frmpy lacks.
UNSAID = {
    "factor:wdbc_uuc": "one uniqueness for all responses",
    "growth:chickweight_proportional": "proportional covariances of random effects",
    "growth:paquid_proportional": "proportional covariances of random effects",
    "joint": "serial correlation, and a survival time that a group has once",
    "latent_factor": "confirmatory factors",
    "mplus/cases:dating_rilta_direct": "a random intercept of items",
    "mplus/cases:lsay_rilta": "a random intercept of items",
    "mplus/cases:lsay_step3_factor": "a factor with covariates",
    "quadrature": "random effects and factors in families other than the normal",
    "twolevel": "classes of groups",
}
# Maxima that the default search misses.
MISSED = {
    "mplus/cases:pisa_lpa4_unequal": "ends 3.8 below Mplus, which has a variance of 0.003",
}
# One logit is 7.9 with an error of 185. At the default tolerance some seeds take it to be infinite,
# and hold it, which makes the other errors up to a tenth smaller than Mplus's.
FINISH = {"mplus/cases:lsay_mixed_lca4": {"tol": 1e-8}}
# The recorded estimates that frmpy has only in other parameters, by a part of their names.
REPARAMETERISED = {
    "mplus/cases:election_lca3": "threshold",
    "mplus/cases:iccs_europe_free": "logit",
    "mplus/cases:iccs_europe_invariant": "logit",
    "mplus/cases:lsay_science_gmm3": "covariance",
    "mplus/cases:paquid_cesd_gmm2": "covariance",
    "mplus/cases:pisa_lpa4_covariances": "covariance",
    "ordinal:housing_logit": "thresholds",
    "ordinal:housing_probit": "thresholds",
}
FAMILIES = {"censored normal": "gaussian", "zero-inflated poisson": "zip"}
MODELS = {}


def cases(file, names):
    """Register the function that builds these cases' models, from a name, a case and its data."""

    def register(build):
        MODELS.update({f"{file}:{name}": build for name in names.split()})
        return build

    return register


def formula(responses, right="1"):
    return " + ".join(f"Q({y!r})" if "." in y else y for y in responses) + f" ~ {right}"


def limits(case):
    return (case["lower"], case.get("upper")) if "lower" in case else None


def regression(case, data, **keywords):
    family = FAMILIES.get(case["family"], case["family"])
    text = formula([case["response"]], case["means"])
    return fmf.mixture(text, data, case["K"], family=family, censored=limits(case), **keywords)


def multivariate(case, data, **keywords):
    structure = case.get("model", "VVV")
    return fmf.mixture_mvn(formula(case["responses"]), data, case["K"], structure, **keywords)


@cases("censored", "tobin_tobit lung_weibull gbsg_weibull_2 mroz_tobit_2")
def censored(name, case, data):
    return regression(case, data, event=case.get("event"))


@cases("factor", "coffee_ccu wdbc_ucu wdbc_uuu holzinger_cuu holzinger_uuu")
def factor(name, case, data):
    shared = [part for part in ("loadings", "uniquenesses") if case[part] == "shared"]
    return multivariate(case, data, factors=case["q"], equal=shared)


@cases("growth", "paquid_two_outcomes chickweight_per_class paquid_shared_covariates")
def growth(name, case, data):
    common = [case["common"]] if "common" in case else []
    return fmf.mixture(
        formula(case["responses"], " + ".join([case["means"], *common])),
        data,
        case["K"],
        groups=case["groups"],
        re_formula=f"~ {case['random']}",
        theta=f"~ {case['theta']}",
        equal=["re", "sigma", *common] if case["random_covariance"] == "shared" else [],
        fixed={"reraw_2": 0} if len(case["responses"]) == 2 else {},
        missing="drop",
    )


@cases("labels", "iris_partly_vvv diabetes_partly_eee iris_fully_vev diabetes_fully_vvv")
def labels(name, case, data):
    known = data[case["label"]].where(data.index % case["label_every"] == 0)
    return multivariate(case, data, labels=known)


@cases("noise", "faithful_eee ais_vvv diabetes_vvi")
def noise(name, case, data):
    return multivariate(case, data, noise=True)


@cases("ordinal", "housing_logit housing_probit")
def ordinal_regression(name, case, data):
    data["Sat"] = pd.Categorical(data["Sat"], case["levels"], ordered=True)
    return regression(case | {"family": "ordinal"}, data, link=case["link"])


@cases("ordinal", "hads_item_shifts hads_one_shift")
def ordinal_items(name, case, data):
    items, K = case["items"], case["K"]
    same_shifts = [
        f"mu{k}_{item}_Intercept - mu1_{item}_Intercept"
        f" = mu{k}_{items[0]}_Intercept - mu1_{items[0]}_Intercept"
        for k in range(2, K + 1)
        for item in items[1:]
    ]
    keywords = {} if case["shifts"] == "per item" else {"constraints": same_shifts}
    return fmf.lca(formula(items), data, K, dict.fromkeys(items, "ordinal"), **keywords)


@cases("student", "ais_vvv_per_class ais_eee_shared iris_vev_shared")
@cases("student", "diabetes_vvv_shared diabetes_vvv_per_class")
def student(name, case, data):
    shared = ["nu"] if case["nu"] == "shared" else []
    return multivariate(case, data, family="student", equal=shared)


@cases("survey", "nhanes_logistic api_stratified api_clustered")
def survey(name, case, data):
    return regression(case, data, sampling_weights=case["weights"])


@cases("trajectory", "paquid_mmse_ceiling paquid_cesd_floor toronto1_2 toronto1_3")
def trajectory(name, case, data):
    if "visits" in case:
        data = data[data["visit"] <= case["visits"]].dropna(subset=case["response"])
        data = data[data.groupby("ID")["visit"].transform("size") == case["visits"]]
    keywords = {"zi": f"~ {case['inflation']}"} if "inflation" in case else {}
    shared = ["sigma"] if case.get("sigma") == "shared" else []
    return regression(case, data, groups=case["groups"], equal=shared, **keywords)


@cases("mplus/cases", "bully_lca3 bully_lca6 pydi_lca4 election_lca3 cheating_lca2_stepwise")
@cases("mplus/cases", "lsay_lca5_covariates lsay_mixed_lca4 els_weighted_lca4 iccs_malta_lca3")
@cases("mplus/cases", "iccs_europe_invariant iccs_gender_fixed")
def mplus_items(name, case, data):
    model = case["model"]
    continuous = model.get("continuous", [])
    items = [*model.get("binary", []), *model.get("ordinal", []), *continuous]
    if "known_group" in model:  # Mplus models the group too, which makes it one more item
        items.append(model["known_group"])
    return fmf.lca(
        formula(items, " + ".join(model.get("covariates", ["1"]))),
        data,
        model["K"],
        indicators=dict.fromkeys(continuous, "gaussian"),
        equal=["sigma"] if continuous else [],
        sampling_weights=model.get("weight"),
        fixed={
            f"mu{k}_{item}[2]": -threshold
            for k, thresholds in model.get("fixed_thresholds", {}).items()
            for item, threshold in zip(items, thresholds, strict=True)
        },
    )


@cases("mplus/cases", "iccs_europe_free")
def mplus_free_groups(name, case, data):
    items = data[case["model"]["binary"]]
    split = pd.concat([items[data["country"] == g].add_suffix(f"_{g}") for g in (1, 2)], axis=1)
    return fmf.lca(formula([*split, "country"]), data.join(split), 2, sampling_weights="ws")


PROFILES = {
    "pisa_lpa4_equal": {"model": "EEI"},
    "pisa_lpa4_unequal": {"model": "VVI"},
    "pisa_lpa4_covariances": {"model": "EEE"},
    "pisa_lpa3_free": {},
    "pisa_lpa3_tied_covariances": {"equal": ["covariances"]},
}


@cases("mplus/cases", " ".join(PROFILES))
def mplus_profiles(name, case, data):
    model = case["model"]
    return fmf.mixture_mvn(formula(model["continuous"]), data, model["K"], **PROFILES[name])


CURVES = {
    "symptoms_lcga3": ("t + I(t**2) + I(t**3)", {"equal": ["sigma"]}),
    "symptoms_lcga3_degrees": ("t + I(t**2)", {"mu3": "~ t"}),
    "paquid_cesd_gmm2": (
        "t + I(t**2)",
        {"re_formula": "~ t", "sigma": "~ 0 + C(t)", "equal": ["re", "sigma"]},
    ),
    "lsay_science_gmm3": (
        "t",
        {"re_formula": "~ t", "sigma": "~ 0 + C(t)", "equal": ["variances"]},
    ),
}


@cases("mplus/cases", " ".join(CURVES))
def mplus_growth(name, case, data):
    model, (right, keywords) = case["model"], CURVES[name]
    wide = data[model["continuous"]].set_axis(model["times"], axis=1).rename_axis("id")
    long = wide.melt(var_name="t", value_name="y", ignore_index=False).reset_index()
    return fmf.mixture(f"y ~ {right}", long.astype(float), model["K"], groups="id", **keywords)


@cases("mplus/cases", "lsay_step3_regression")
def mplus_third_step(name, case, data):
    data["assigned"] %= 4  # Mplus's logits are against the last level, and ours against the first
    return fmf.lca(
        "assigned + math_irt ~ 1",
        data,
        4,
        indicators={"math_irt": "gaussian"},
        direct={"math_irt": "~ female"},
        vary=["female"],
        fixed={
            f"mu{k + 1}_assigned[{level + 1}]": logit
            for (k, level), logit in np.ndenumerate(case["model"]["fixed_logits"])
        },
    )


def fitted(key):
    """A case and its default fit, with the peer's kind of errors."""
    file, name = key.split(":")
    case, data = reference.outside_case(file, name)
    design = case["model"] if file == "mplus/cases" else case
    roles = {"psu": "groups", "cluster": "groups", "strata": "strata", "stratum": "strata"}
    sampling = {keyword: design[role] for role, keyword in roles.items() if role in design}
    errors = {"cov_type": "HC0"} if file == "mplus/cases" else {}
    if sampling:
        errors = {"cov_type": "cluster", "cov_kwds": sampling}
    if file == "mplus/cases" and "weight" in design:  # Mplus's n counts the rows of weight 0
        counted = np.mean(data[design["weight"]] > 0)
        case |= {figure: counted * case[figure] for figure in ("llf", "scaling_factor")}
    return case, MODELS[key](name, case, data).fit(n_jobs=1, **errors, **FINISH.get(key, {}))


def recorded(estimates, errors, name=""):
    """Yield the name, estimate and error of each free parameter, from two nests of one shape."""
    if isinstance(errors, dict):
        for part in errors:
            yield from recorded(estimates[part], errors[part], f"{name} {part}")
    else:
        pairs = zip(np.ravel(estimates), np.ravel(errors), strict=True)
        yield from ((name, estimate, error) for estimate, error in pairs if error > 0)


def reportable(results):
    """The sizes and errors of all that a peer may print, in any order of classes or levels.

    That is each parameter, the difference of any two, `natural_params`, and the SDs' squares.
    """
    params, covariance = results.params.to_numpy(), results.cov_params().to_numpy()
    diagonal = np.diag(covariance)
    differences = params[:, None] - params
    spreads = np.sqrt(np.abs(diagonal[:, None] + diagonal - 2 * covariance))
    natural, errors = results.natural_params().iloc[:, :2].to_numpy().T
    variances = np.exp(2 * results.params.filter(regex=r"^sigma\d*_"))
    sizes = np.r_[params, differences.ravel(), natural, natural**2, variances]
    variance_errors = np.r_[2 * natural * errors, 2 * variances * results.bse[variances.index]]
    return np.abs(sizes), np.r_[results.bse, spreads.ravel(), errors, variance_errors]


@pytest.mark.parametrize("key", MODELS)
def test_a_default_fit_agrees_with_the_peer(key):
    case, results = fitted(key)
    from_mplus = key.startswith("mplus")
    rounding = 5e-4 if from_mplus else 0
    assert results.df_model == case["df"]
    if key in MISSED and results.llf < case["llf"] - 0.01:
        pytest.xfail(MISSED[key])
    assert results.llf > case["llf"] - 1e-4 - rounding
    if results.llf > case["llf"] + 0.01:  # a higher maximum has other errors
        return
    if from_mplus:
        theirs = [(entry["name"], entry["estimate"], entry["se"]) for entry in case["estimates"]]
    else:
        theirs = recorded(case["estimates"], case.get("standard_errors", {}))
    sizes, errors = reportable(results)
    for name, estimate, error in theirs:
        if key not in REPARAMETERISED or REPARAMETERISED[key] not in name:
            close = np.abs(sizes - abs(estimate)) < 0.02 * error + rounding
            assert np.any(np.abs(errors[close] - error) < 0.01 * error + rounding), name
    if from_mplus:
        assert results.scaling_factor == pytest.approx(case["scaling_factor"], abs=5e-4)
    assert results.bse[results.params.abs() > 15].filter(like="[").isna().all()  # infinite logits


@pytest.mark.parametrize("name", ["ais", "diabetes", "faithful", "iris"])
def test_a_default_grid_agrees_with_mclusts(name):
    source = reference.results(f"mclust_{name}")
    grid = fmf.select(formula(source["columns"]), reference.frame(name), n_jobs=1)
    ours = grid.table.set_index(["model", "K"])
    default = pd.DataFrame(source["default_grid"]).set_index(["model", "K"]).dropna()
    best = pd.DataFrame(source["best_known"]).set_index(["model", "K"])
    assert ours["df"][default.index].tolist() == default["df"].tolist()
    theirs = pd.concat([default["llf"], best["llf"]])
    missed = theirs[~(ours["llf"][theirs.index].to_numpy() > theirs - 1e-3)]
    # Of some 180 maxima, a grid misses one or two with many classes, and which depends on the seed.
    assert len(missed) <= 2, missed
    assert all(K >= 4 for _, K in missed.index), missed


def test_every_case_is_either_tested_or_explained():
    files = {key.partition(":")[0] for key in MODELS}
    keys = {f"{file}:{name}" for file in files for name in reference.outside_results(file)}
    chains = {key for key in keys if key.startswith("mplus/cases:lsay_lta")}
    assert keys - chains - set(MODELS) == {key for key in UNSAID if ":" in key}
