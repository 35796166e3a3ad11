"""From plans to what their trainers are sent: the tokenize and select steps, for each plan."""

from finetide.data.dataset import Dataset
from finetide.evaluation.scores import Array
from finetide.models.plan import Plan, TrainingRequest
from finetide.steps.context import Context
from finetide.steps.select import select
from finetide.steps.tokenize import tokenize


def tokenize_and_select(
    context: Context, plans: list[Plan], dataset: Dataset, blocks: Array | None
) -> list[TrainingRequest]:
    requests = []
    for plan in plans:
        tokenized = tokenize(context, dataset, plan)
        selected = select(context, tokenized, dataset, blocks)
        requests.append(TrainingRequest(plan, dataset.spec, selected))
    return requests
