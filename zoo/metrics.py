"""The metrics of every model, from each clip's score. They need no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.cache import Array

NAMES = ("accuracy", "precision", "recall", "f1", "auroc", "auprc")
RESAMPLES, AT_ONCE = 2000, 50
CURVE_POINTS, CALIBRATION_BINS = 60, 10

Metrics = dict[str, float | None]  # None where the clips can't tell, as for AUROC on one class


@dataclass(frozen=True)
class Scored:
    """Clips' probabilities of violence, and their labels. A score at the threshold is violent."""

    scores: Sequence[float]
    labels: Sequence[int]
    threshold: float

    def metrics(self) -> Metrics:
        values = self._weighted(np.ones((1, len(self.scores))))[0]
        return {name: rounded(value) for name, value in zip(NAMES, values, strict=True)}

    def confusion_matrix(self) -> list[list[int]]:
        """Rows are true labels and columns predicted ones, non-violent first."""
        cells = 2 * np.array(self.labels) + (np.array(self.scores) >= self.threshold)
        return np.bincount(cells, minlength=4).reshape(2, 2).tolist()

    def loss(self) -> float:
        """Cross-entropy."""
        truth = np.where(self.labels, self.scores, 1 - np.array(self.scores))
        return float(-np.log(np.maximum(truth, np.exp(-100))).mean())

    def resampled(self, groups: Sequence[str]) -> Array:
        """[RESAMPLES, metrics], each from as many groups drawn with replacement. Like groups get like draws."""
        names, members = np.unique(groups, return_inverse=True)
        rng, even = np.random.default_rng(0), np.full(len(names), 1 / len(names))
        draws = (rng.multinomial(len(names), even, AT_ONCE) for _ in range(RESAMPLES // AT_ONCE))
        values = np.vstack([self._weighted(counts[:, members]) for counts in draws])
        return values if len(names) > 1 else values * np.nan

    def curves(self) -> dict[str, list[list[float]]]:
        """`roc` (false alarms, recall), `pr` (recall, precision), `calibration` (score, share violent, clips)."""
        scores, labels = np.array(self.scores), np.array(self.labels)
        bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        filled = [bins == number for number in np.unique(bins)]
        curves = {"calibration": np.array([[scores[in_].mean(), labels[in_].mean(), in_.sum()] for in_ in filled])}
        if 0 < labels.sum() < len(labels):
            (found,), (false,) = self._ranked(np.ones((1, len(scores))))
            steps = np.linspace(0, 2, CURVE_POINTS)  # evenly along the ROC curve
            at = np.unique(np.searchsorted(found / found[-1] + false / false[-1], steps))
            recall = found[at] / found[-1]
            curves["roc"] = np.vstack([[0, 0], np.column_stack([false[at] / false[-1], recall])])
            curves["pr"] = np.column_stack([recall, found[at] / (found + false)[at]])
        return {name: points.round(3).tolist() for name, points in curves.items()}

    def _weighted(self, weights: Array) -> Array:
        """[R, metrics] for R weightings of the clips: scikit-learn's values, which would take seconds one by one."""
        labels, called = np.array(self.labels, bool), np.array(self.scores) >= self.threshold
        hits, violent, alarms = (weights[:, rows].sum(1) for rows in (labels & called, labels, called))
        found, false = self._ranked(weights)
        new_found, new_false = (np.diff(counts, prepend=0) for counts in (found, false))
        with np.errstate(invalid="ignore", divide="ignore"):
            both = np.where(false[:, -1] > 0, violent, np.nan)
            columns = (
                weights[:, labels == called].sum(1) / weights.sum(1),
                hits / np.where(violent > 0, np.maximum(alarms, 1), alarms),
                hits / violent,
                2 * hits / (violent + alarms),
                (new_false * (found - new_found / 2)).sum(1) / both / false[:, -1],
                (new_found * found / np.maximum(found + false, 1)).sum(1) / both,
            )
        return np.column_stack(columns)

    def _ranked(self, weights: Array) -> tuple[Array, Array]:
        """The violent clips, and the others, that score at least each distinct score, from the highest down."""
        order = np.argsort(self.scores)[::-1]
        last = np.flatnonzero(np.diff(np.array(self.scores)[order], append=-1))
        weights, labels = weights[:, order], np.array(self.labels)[order]
        return (weights * labels).cumsum(1)[:, last], (weights * (1 - labels)).cumsum(1)[:, last]


def intervals(resampled: Array) -> dict[str, list[float | None] | None]:
    """The middle 95% of each metric's resamples."""
    known = (column[~np.isnan(column)] for column in resampled.T)
    return {
        name: list(map(rounded, np.percentile(values, [2.5, 97.5]))) if len(values) else None
        for name, values in zip(NAMES, known, strict=True)
    }


def rounded(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), 6)
