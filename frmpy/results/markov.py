from frmpy.results.results import MixtureResults


def results_of(model, fit):
    return MixtureResults(model, fit)
