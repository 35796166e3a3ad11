"""Fitting the decision threshold on validation rows."""

import numpy as np
from sklearn.metrics import precision_recall_curve

from finetide.evaluation.metrics import Array, positives
from finetide.spec import Spec


def fit_threshold(
    rule: float | str | None, truth: Array, scores: Array, spec: Spec
) -> tuple[float | None, str | None]:
    """The threshold, and a warning if the rule could not be met."""
    if not isinstance(rule, str):
        return rule, None
    is_positive, score = positives(truth, scores, spec)
    if not is_positive.any():
        return None, f"evaluate.threshold={rule} is not applied: validation has no positive row."
    precision, recall, cuts = precision_recall_curve(is_positive, score)
    precision, recall, warning = precision[:-1], recall[:-1], None
    if rule == "best_f1":
        best = np.argmax(2 * precision * recall / (precision + recall).clip(1e-12))
    else:
        wanted = float(rule.removeprefix("precision>="))
        best = np.argmax(precision >= min(wanted, precision.max()))  # the first has most recall
        if precision[best] < wanted:
            warning = (
                f"No threshold reaches precision {wanted:g} on validation. The one with the "
                f"highest, {precision[best]:.3f}, is used."
            )
    # Midway to the next score below, so that rounding cannot move a row across it.
    return float((cuts[best] + (cuts[best - 1] if best else 0)) / 2), warning
