"""gltmn-hybrid as a River classifier."""

import pickle

import numpy as np
import pytest

pytest.importorskip("river")

from river import checks, evaluate, metrics, preprocessing, tree

import gltmn
from gltmn.errors import InputError


def accuracy(model, rows, **more):
    return evaluate.progressive_val_score(rows, model, metrics.Accuracy(), **more).get()


def test_it_passes_rivers_own_checks():
    """Each check once. River repeats those that take a data set with two more."""
    model = gltmn.river.Classifier()
    for check in {check.__name__: check for check in checks.yield_checks(model)}.values():
        check(model.clone())


def test_it_works_in_a_pipeline_with_late_labels_and_features_that_come_and_go():
    random, rows = np.random.default_rng(0), []
    for n in range(600):
        size, kind = random.normal(), str(random.integers(2 + n // 200))
        rows.append(({"size": size} | {f"kind {kind}": 1} | ({"late": 3.0} if n > 300 else {}), (kind, size > 0)))
    assert accuracy(preprocessing.MaxAbsScaler() | gltmn.river.Classifier(), rows, delay=10) > 0.75


def test_late_labels_do_not_teach_it_to_trust_the_last_one(monkeypatch):
    random = np.random.default_rng(0)
    rows = [({"x": label + random.normal()}, label) for label in np.repeat(random.integers(2, size=100), 10).tolist()]
    remembering = accuracy(gltmn.river.Classifier(), rows, delay=30)
    monkeypatch.setattr(gltmn.river, "_PREDICTIONS_KEPT", 0)
    assert remembering > accuracy(gltmn.river.Classifier(), rows, delay=30) + 0.03


def test_a_river_model_gets_a_memory_and_its_own_dicts():
    random, rows = np.random.default_rng(0), []
    for n in range(1600):
        colour = str(random.choice(["red", "blue", "green"][: 2 + (n > 1000)]))
        label = "other" if colour == "green" else "yes" if (colour == "red") == n // 200 % 2 else "no"
        rows.append(({"colour": colour, "noise": random.normal()}, label))
    alone = tree.HoeffdingTreeClassifier(nominal_attributes=["colour"])
    model = gltmn.river.Classifier(expert=alone)
    assert accuracy(model, rows) > accuracy(alone.clone(), rows) + 0.2 and not alone.height
    assert pickle.loads(pickle.dumps(model)).predict_proba_one(rows[0][0]) == model.predict_proba_one(rows[0][0])


def test_missing_cells_and_more_categories_than_inputs():
    model = gltmn.river.Classifier()
    rows = [({"id": f"row {n}", "x": [-1.0, 1.0, None, np.nan][n % 4]}, min(n % 4, 2)) for n in range(400)]
    assert accuracy(model, rows) > 0.9


def test_an_expert_that_is_not_rivers_is_refused():
    with pytest.raises(InputError, match="expert must be a River classifier"):
        gltmn.river.Classifier(expert=tree.HoeffdingTreeClassifier)
