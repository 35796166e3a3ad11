"""Which recent texts are compared with which earlier ones, in a look for drift."""

from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data.batch import request_log, unlabelled
from finetide.data.batch.row_tables import model_input
from finetide.labelling.drift import MIN_ROWS, Drift, too_few
from finetide.labelling.steps import compare, read_texts, score
from finetide.registry.versions import Version
from finetide.steps.context import Context

LOGGED_ROWS = 2000
COMPARED_ROWS = 5000


def find_drift(context: Context, version: Version, recent: DataConfig, device: str) -> Drift:
    """Compare the texts at `recent` with the version's own."""
    registry = context.registry
    rows = read_texts(context, str(recent.source), recent, registry.record(version).spec)
    earlier = [model_input(registry.sample(version)), *registry.unlabelled(version)]
    log = Path(str(recent.source)).expanduser()
    if request_log.is_log(log):
        # Its oldest rows, since a drift that has lasted a while must not come to count as usual.
        start = max(len(rows) - min(request_log.count_recent(log), LOGGED_ROWS), 0)
        earlier.append(rows[: min(start, LOGGED_ROWS)])
        rows = rows[start:]

    texts = unlabelled.distinct([rows])
    if len(texts.rows) < MIN_ROWS:
        return too_few(texts.read, len(texts.rows))
    now = score(context, version, texts.some(COMPARED_ROWS), device)
    then = score(context, version, unlabelled.distinct(earlier).some(COMPARED_ROWS), device)
    return compare(context, version, now, then, texts.read)
