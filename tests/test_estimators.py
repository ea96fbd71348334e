import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from adversharing.estimators import AdaptiveClassifier, fitting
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
