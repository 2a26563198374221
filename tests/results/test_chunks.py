"""No answer depends on how the rows are divided into chunks."""

import pytest
from numpy.testing import assert_allclose

from frmpy.likelihood import MixtureLikelihood
from tests.cases import BUILDERS, fitted, simulated
from tests.fixtures.make import figures

CHAINS = [name for name in BUILDERS if name.startswith("moving")]


@pytest.mark.parametrize("name", [*CHAINS, "noisy effects", "grouped items", "choice", "vonmises"])
def test_a_fit_of_many_chunks_reports_as_one_of_a_single_chunk(name, monkeypatch):
    data, whole = simulated(), fitted(name)
    expected, printed = figures(whole, data[:6]), whole.summary().sections
    monkeypatch.setattr(MixtureLikelihood, "chunk_rows", 100)
    divided = BUILDERS[name](data).fit(start_params=whole.params, maxiter=0)
    assert len(divided.fit.problem.chunks.items) > 2
    found = figures(divided, data[:6])
    for figure in expected.keys() - {"starts"}:
        assert_allclose(found[figure], expected[figure], rtol=1e-5, atol=1e-8, err_msg=figure)
    for title, table in divided.summary().sections.items():
        assert table.equals(printed[title]), title
