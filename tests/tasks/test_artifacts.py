import pytest
from prefect import flow, get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from finetide.tasks.artifacts import live_progress


def test_a_run_has_one_progress_card_for_each_thing_that_it_does(prefect):
    @flow
    def work():
        for what in ("Asking the LLM", "Training", "Training"):
            with live_progress("inbox", what) as show:
                show(40, "under way")
        with pytest.raises(OSError), live_progress("inbox", "Scoring") as show:
            show(40, "under way")
            raise OSError
        return flow_run.id

    of_run = ArtifactFilter(flow_run_id={"any_": [work()]})
    with get_client(sync_client=True) as client:
        cards = client.read_artifacts(artifact_filter=of_run)
    assert sorted((card.key, card.data) for card in cards) == [
        ("inbox-asking-the-llm-progress", 100),
        ("inbox-scoring-progress", 40),
        ("inbox-training-progress", 100),
    ]
