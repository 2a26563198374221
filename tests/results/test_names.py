"""Names for the classes, from `relabel`."""

import io
import pickle

import pytest
from numpy.testing import assert_allclose

import frmpy
import frmpy.formula.api as fmf
from tests.cases import fitted, simulated

NAMES = ["low", "high"]


@pytest.fixture(scope="module")
def named():
    return fitted("items").relabel(names=NAMES)


@pytest.fixture(scope="module")
def three():
    return fmf.mixture_mvn("y1 + y2 ~ 1", simulated(), K=3, model="EEE").fit(starts=1)


def classes(results):
    return list(results.class_shares.index)


def test_every_answer_shows_the_names(named):
    answers = [
        named.class_means,
        named.mixture_probs(),
        named.predict(which="prior"),
        named.classify(),
        named.simulate(classes=True, rng=0),
        named.classification_table(),
        named.item_probs(),
        named.odds_ratios(reference="high"),
        named.profile_table(),
        named.distal("y1").class_means,
        named.membership("~ z").odds_ratios(),
    ]
    for table in answers:
        text = frmpy.Report.from_table(table).as_csv()
        assert "low" in text
        assert "class1" not in text
    assert classes(fitted("items")) == ["class1", "class2"]
    assert list(named.params.index) == list(fitted("items").params.index)


def test_every_summary_shows_the_names_and_takes_digits(named):
    membership = named.membership("~ z")
    sources = [
        named,
        named.bootstrap(5, n_jobs=1),
        named.get_margeff(),
        named.distal(["y1", "coin"]),
        membership,
        frmpy.pool([named, fitted("items").relabel([2, 1])]),
        frmpy.pool([membership] * 2),
    ]
    for source in sources:
        report = source.summary(digits=5)
        assert "low" in str(report).replace("below", "")
        assert "class1" not in str(report)
        assert len(report.tables[0]["Estimate"].iloc[0].split(".")[1]) == 5


def test_a_class_is_not_confused_with_a_covariate(named):
    with pytest.raises(frmpy.InputError, match="'w' names both"):
        named.relabel(names={"low": "w"}).distal("y1", covariates="~ w")


def test_the_legends_show_the_names(named):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = named.plot_probs().figure
    shown = [text.get_text() for text in figure.findobj(pyplot.Text)]
    pyplot.close(figure)
    assert any(text.startswith("high") for text in shown)


@pytest.mark.parametrize("remove_data", [False, True])
def test_names_are_saved(named, remove_data):
    named.save(file := io.BytesIO(), remove_data)
    opened = pickle.loads(pickle.dumps(frmpy.load(file)))
    assert set(opened.classify(simulated())) == set(NAMES)
    assert classes(opened.relabel([2, 1])) == NAMES[::-1]


def test_names_are_in_the_new_order_and_then_move_with_their_classes(three):
    first = three.relabel([3, 1, 2], names=["c", "a", "b"])
    moved = first.relabel(reference="a")
    assert classes(moved) == ["c", "b", "a"]
    assert_allclose(moved.class_means.loc[["a", "b", "c"]], three.class_means)
    assert_allclose(first.relabel(["a", 3, "c"]).params, three.params)


def test_a_dict_names_some_and_the_rest_keep_to_their_numbers(three):
    some = three.relabel([2, 3, 1], names={2: "middle"})
    assert classes(some) == ["middle", "class2", "class3"]
    assert classes(some.relabel([2, 1, 3], names={"middle": "m"})) == ["class1", "m", "class3"]
    assert set(some.relabel(names=classes(three)).classify()) == {1, 2, 3}


def test_noise_keeps_its_name_and_known_classes_can_take_others():
    assert classes(fitted("noise").relabel(names=NAMES)) == [*NAMES, "noise"]
    with pytest.raises(frmpy.InputError, match="name 'noise'"):
        fitted("noise").relabel(names=["noise", "b"])
    known = fitted("labels")
    renamed = known.relabel(names={"high": "ill"})
    assert list(renamed.classify()) == list(known.classify().replace("high", "ill"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs order, reference or names"),
        ({"names": ["a", "b"]}, "each of the 3 classes, and has 2"),
        ({"names": ["a", "b", "a"]}, "name 'a'"),
        ({"names": "abc"}, "must be a list"),
        ({"names": {"a", "b", "c"}}, "must be a list"),
        ({"names": ["a", " ", "c"]}, "not blank"),
        ({"names": [3, 1, 2]}, "must be text"),
        ({"names": ["class2", "b", "c"]}, "use order="),
        ({"names": ["posterior", "b", "c"]}, "clash"),
        ({"names": {4: "a"}}, "from 1 to 3"),
        ({"names": {"a": "b"}}, "the classes are class1"),
        ({"order": ["a", "b", "c"]}, "use names="),
    ],
)
def test_refusals(three, arguments, message):
    with pytest.raises(frmpy.InputError, match=message):
        three.relabel(**arguments)
