from finetide.flows import deployed
from support.toys import messages, write_csv


def test_small_changes_wait_until_they_add_up(run, prefect, inbox, monkeypatch):
    first = run(inbox)
    monkeypatch.setattr(deployed, "run", lambda context, config: first)  # needs workers

    def outcome(rows, **settings):
        state = run(
            write_csv(inbox, rows),
            lambda c: deployed.retrain(c, return_state=True),
            retrain__min_new_rows=10,
            **settings,
        )
        return state.message if state.name == "Skipped" else state.result()

    rows = messages(400)
    relabelled = [(text, "ham" if label == "spam" else "spam") for text, label in rows[:3]]
    nine = relabelled + rows[6:] + messages(3, seed=1)
    assert outcome(nine).startswith("9 rows were added, changed or removed since toy@1")
    assert outcome(nine, gate__margin=0.1, train__device="cpu") == outcome(nine)
    assert (
        outcome(nine, train__epochs=1)
        == outcome(nine + messages(1, seed=2))
        == outcome(rows)
        == first
    )
