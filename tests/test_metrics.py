import numpy as np
import pytest
from sklearn import metrics as reference

from zoo.metrics import Scored, intervals


def expected(labels, scores):
    called = scores >= 0.5
    return {
        "accuracy": reference.accuracy_score(labels, called),
        "precision": reference.precision_score(labels, called),
        "recall": reference.recall_score(labels, called),
        "f1": reference.f1_score(labels, called),
        "auroc": reference.roc_auc_score(labels, scores),
        "auprc": reference.average_precision_score(labels, scores),
    }


@pytest.fixture
def clips():
    rng = np.random.default_rng(0)
    labels = (rng.random(200) < 0.3).astype(int)
    return labels, (0.3 * labels + 0.7 * rng.random(200)).round(1)  # with ties, some at the threshold


def test_metrics_are_scikit_learns(clips):
    labels, scores = clips
    scored = Scored(scores.tolist(), labels.tolist(), 0.5)
    assert scored.metrics() == pytest.approx(expected(labels, scores), abs=1e-6)
    assert scored.confusion_matrix() == reference.confusion_matrix(labels, scores >= 0.5).tolist()
    assert scored.loss() == pytest.approx(reference.log_loss(labels, scores))
    roc = np.column_stack(reference.roc_curve(labels, scores, drop_intermediate=False)[:2]).round(3).tolist()
    assert all(point in roc for point in scored.curves()["roc"])
    assert reference.auc(*np.transpose(scored.curves()["roc"])) == pytest.approx(scored.metrics()["auroc"], abs=0.005)


def test_a_resample_is_the_metrics_of_the_groups_drawn(clips):
    labels, scores = clips
    groups = np.arange(200) // 20
    rows = np.repeat(np.arange(200), np.random.default_rng(0).multinomial(10, [0.1] * 10)[groups])
    first = Scored(scores.tolist(), labels.tolist(), 0.5).resampled(list(map(str, groups)))[0]
    assert first == pytest.approx(list(expected(labels[rows], scores[rows]).values()))


def test_intervals_widen_when_clips_err_together():
    scored = Scored([0.9] * 320 + [0.1] * 80, [1] * 400, 0.5)
    alone, together = (intervals(scored.resampled([str(n // size) for n in range(400)])) for size in (1, 40))
    assert alone["accuracy"] == pytest.approx([0.761, 0.839], abs=0.005)  # the binomial's
    assert together["accuracy"] == [0.5, 1.0]
    assert intervals(scored.resampled(["one"] * 400))["accuracy"] is None


def test_one_class_has_no_auroc():
    metrics = Scored([0.1, 0.7], [0, 0], 0.5).metrics()
    assert metrics == {"accuracy": 0.5, "precision": 0, "recall": None, "f1": 0, "auroc": None, "auprc": None}
    perfect = intervals(Scored([0, 0, 0, 1], [0, 0, 0, 1], 0.5).resampled(list("abcd")))
    assert all(ends == [1, 1] for ends in perfect.values())
