"""What a model makes of HTML, of blank rows and of rows that lack a column."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from finetide.inference import Predictor
from finetide.registry.pyfunc import Classifier
from finetide.spec import Spec
from support.toys import messages, write_csv

PLAIN = "ba lunch de meeting"
MARKED_UP = '<div class="cash prize"><style>offer {}</style><p>ba <b>lunch</b> de meeting</p></div>'


@pytest.mark.parametrize("recipe", ["ridge", pytest.param("adaptive", marks=pytest.mark.slow)])
def test_html_and_blank_rows_in_python_and_mlflow(run, tmp_path, recipe):
    import mlflow

    result = run(write_csv(tmp_path / "rows.csv", messages(150)), train__recipe=recipe)
    texts = [PLAIN, MARKED_UP, " ", "<p><br></p>"]
    plain, marked_up, *blanks = Predictor("toy").predict(texts)
    assert marked_up["scores"] == pytest.approx(plain["scores"], abs=1e-5)
    assert (
        blanks == [{"label": None, "score": None, "scores": None, "empty": True, "version": 1}] * 2
    )

    pyfunc = mlflow.pyfunc.load_model(str(Path(result.model.path).parent))
    answer = {"label": plain["label"], "score": pytest.approx(plain["score"], abs=1e-4)}
    nothing = {"label": None, "score": None}
    served = pyfunc.predict([{"text": text} for text in texts])
    assert served.drop(columns="version").to_dict("records") == [answer, answer, nothing, nothing]

    folder = Path(result.model.path)
    replace(Spec.load(folder), visible_text=None).save(folder)  # as release 0.3.0 saved it
    plain, marked_up = Predictor(folder).predict([PLAIN, MARKED_UP])
    assert marked_up["score"] != pytest.approx(plain["score"], abs=1e-5)


def test_a_row_that_lacks_a_usual_column_is_never_confident(run, cli, tmp_path):
    rows = [
        (first, second, "ba" * (number % 2), label)
        for topic in ("ham", "spam")
        for number, ((first, label), (second, _)) in enumerate(
            zip(messages(150, [topic], seed=1), messages(150, [topic], seed=2), strict=True)
        )
    ]
    columns = ["company", "narrative", "note"]
    path = write_csv(tmp_path / "rows.csv", rows, [*columns, "label"])
    run(path, data__join=columns, train__recipe="ridge", evaluate__target_accuracy=0.9)

    def confident(cells):
        asked = write_csv(tmp_path / "new.csv", cells, columns)
        answers = json.loads(cli("predict", "toy", "--input", asked, "--json")[1])
        return sum(answer["confident"] for answer in answers)

    # The same words each time, so that only the empty column tells the rows apart.
    assert confident([(first, second, "") for first, second, *_ in rows[:50]]) > 40
    assert confident([(f"{first} {second}", "", "") for first, second, *_ in rows[:50]]) == 0
    assert confident([("", f"{first} {second}", "") for first, second, *_ in rows[:50]]) == 0


def test_pyfunc_gives_a_pair_with_a_blank_side_no_answer():
    class AlwaysHam:
        def predict(self, rows, params):
            return pd.DataFrame({"label": ["ham"] * len(rows)})

    pairs = pd.DataFrame({"text": ["cash", "cash"], "text_pair": ["lunch", " "]})
    assert Classifier(AlwaysHam(), {}).predict(pairs)["label"].tolist() == ["ham", None]
