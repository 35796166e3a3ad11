"""The review flow: labels that look wrong, rows to label next, and whether more would help."""

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.flows import credentials
from finetide.flows.connected import connected_flow
from finetide.flows.monitor import with_stored_password
from finetide.labelling.review import Review, make_review
from finetide.tasks import artifacts
from finetide.tasks.context import Tasks


@connected_flow("finetide-review")
def review(config: Config, model: str, pool: DataConfig, count: int | None = None) -> Review:
    """Find what a person should look at. `pool` says where the unlabelled rows are."""
    pool = with_stored_password(pool, config)
    config = credentials.restored(config)
    context = Tasks(name=str(config.name))
    found = make_review(context, config, model, pool, count)
    artifacts.review(context.name, len(found.suspects), len(found.next), found.learning_curve)
    return found
