import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from adversharing.estimators import AdaptiveClassifier, clusters, fitting
from adversharing.estimators.labels import Examples
from tests.blocks.shifts import draw


def sites(count=400):
    """The rows, their labels with the field's unknown, their sites, and the field's labels."""
    (lab, labels), (field, truth) = draw(count, 0.5, 0), draw(count, 0.9, 2)
    y = np.r_[labels.numpy(), [-1] * count]
    return torch.cat([lab, field]).numpy(), y, np.repeat(["lab", "field"], count), truth.numpy()


def quick(**options):
    return AdaptiveClassifier(steps=30, random_state=0, **options)


@parametrize_with_checks([AdaptiveClassifier(steps=60, learning_rate=0.03, batch_size=16)])
def test_scikit_learn_s_own_checks(estimator, check):
    check(estimator)


def test_it_beats_the_same_network_unadapted_and_finds_the_mix():
    X, y, site, truth = sites(2000)
    adapted = AdaptiveClassifier(random_state=0).fit(X, y, domain=site)
    alone = AdaptiveClassifier(random_state=0).fit(X[:2000], y[:2000])
    assert adapted.score(X[2000:], truth, domain="field") > alone.score(X[2000:], truth) + 0.02
    assert adapted.domains_.tolist() == ["field", "lab"]
    assert adapted.class_mix_[:, 1] == pytest.approx([0.9, 0.5], abs=0.06)


def blobs(rng, counts, moved):
    """Three tight classes in a row. A move of over 2 takes a class across the old boundary."""
    y = np.repeat(np.arange(3), counts)
    return rng.normal(0, 0.5, (len(y), 2)) + np.outer(4 * y + moved, [1, 0]), y


def hinted(x, y, domain, guesses):
    found = clusters.Clusters(Examples(x, y, domain), y.max() + 1, np.random.default_rng(0))
    found.weigh(guesses.__getitem__)
    return found, found.hints(guesses.__getitem__)


def test_each_domain_s_clusters_correct_its_guesses(monkeypatch):
    monkeypatch.setattr(clusters, "_FEWEST_AT_ONCE", 150)  # so that a domain is fitted in parts
    rng = np.random.default_rng(0)
    parts = blobs(rng, 100, 0), blobs(rng, [200, 40, 160], 1.7), blobs(rng, [0, 100, 100], -1.7)
    x, truth = map(np.concatenate, zip(*parts, strict=True))
    domain = np.repeat(np.arange(3), [300, 400, 200])
    guesses = log_softmax(-np.square(x[:, :1] - [0, 4, 8]) / 4, axis=1)
    hints = hinted(x, np.where(domain, -1, truth), domain, guesses)[1]
    assert np.mean((guesses.argmax(1) == truth)[300:]) < 0.9
    assert np.mean(((guesses + hints).argmax(1) == truth)[300:]) > 0.99
    assert not hints[:300].any()


def test_clusters_give_no_hints_where_the_labels_show_that_classes_are_not_gaussian():
    x, truth = make_circles(1000, noise=0.05, random_state=0)
    domain, guesses = np.arange(1000) // 700, np.log([[0.9, 0.1], [0.1, 0.9]])[truth]
    found, hints = hinted(x, np.where(domain, -1, truth), domain, guesses)
    assert hints is None
    assert 80 < len(found.held) <= 700 / 8


def test_the_classifier_follows_clusters_that_have_moved(monkeypatch):
    rng = np.random.default_rng(0)
    (lab, labels), (field, truth) = blobs(rng, 100, 0), blobs(rng, [200, 40, 160], 1.8)
    alone = AdaptiveClassifier(random_state=0).fit(lab, labels)
    adapted = clone(alone).fit(np.r_[lab, field], np.r_[labels, [-1] * 400])
    assert alone.score(field, truth) < 0.9
    assert adapted.score(field, truth) > 0.97
    monkeypatch.setattr(fitting, "MOST_CLASSES", 2)
    without = clone(alone).fit(np.r_[lab, field], np.r_[labels, [-1] * 400])
    assert without.score(field, truth) < adapted.score(field, truth)


@pytest.mark.parametrize("X", [np.zeros((5, 3)), np.eye(5)[:, :1], sparse.eye_array(5, 90)])
@pytest.mark.parametrize("domain", [None, [0, 0, 1, 2, None], [0, 0, None, None, None]])
def test_the_smallest_tables_give_finite_probabilities(X, domain):
    model = quick().fit(X, [0, 1, -1, -1, -1], domain=domain)
    assert np.isfinite(model.predict_proba(X, domain)).all()


def test_sparse_rows_frames_text_labels_and_pickles_change_nothing():
    pandas = pytest.importorskip("pandas")
    X, y, site, _ = sites()
    expected = quick().fit(X, y, domain=site).predict_proba(X, domain=site)
    text = pandas.Series(np.array(["no", "yes", None])[y], dtype="string")
    for rows, labels in (
        (sparse.coo_matrix(X), y),
        (pandas.DataFrame(X), text),
        (X, text.tolist()),
    ):
        model = pickle.loads(pickle.dumps(quick().fit(rows, labels, domain=pandas.Series(site))))
        np.testing.assert_allclose(model.predict_proba(rows, domain=site), expected, atol=1e-3)
    assert set(model.predict(X)) == {"no", "yes"}


def test_a_pipeline_passes_the_domains_on():
    X, y, site, _ = sites()
    mix = {"field": {1: 1.0}}
    pipeline = make_pipeline(StandardScaler(), quick(class_mix=mix))
    pipeline.fit(X, y, adaptiveclassifier__domain=site)
    assert pipeline.predict(X[400:], domain="field").all()
    assert not pipeline.predict(X[:400], domain="lab").all()


def test_a_long_fit_shows_progress_and_torch_s_generator_is_left_alone(capsys, monkeypatch):
    (X, y, *_), state = sites(), torch.get_rng_state()
    quick().fit(X, y)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(fitting, "_SILENT_SECONDS", 0)
    quick().fit(X, y)
    assert "step 30 of 30" in capsys.readouterr().err
    assert torch.equal(torch.get_rng_state(), state)


def test_bad_input():
    X, y, site, _ = sites()
    with pytest.raises(ValueError, match=r"unknown domain 'shop'.*\['field', 'lab'\]"):
        quick().fit(X, y, domain=site).predict(X, domain="shop")
    with pytest.raises(ValueError, match="one for each of 800 rows"):
        quick().fit(X, y, domain=site[1:])
    with pytest.raises(ValueError, match="0 class"):
        quick().fit(X, 0 * y - 1)
