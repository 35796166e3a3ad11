from dataclasses import replace

from finetide.config.data import DataConfig
from finetide.data.batch import unlabelled
from finetide.data.hashes import ordered_hash
from finetide.spec import Spec

SPEC = Spec("binary", ["a + b"], "label", [], join=["a", "b"], visible_text=True)
HTML = "<div>please <b>call</b></div>"
ROWS = f"a,b,ward\nhello,{HTML},north\n,<div><br></div>,south\n"


def test_a_model_gets_unlabelled_rows_as_it_got_its_training_rows(write):
    def texts(spec):
        return unlabelled.from_source(str(write(ROWS)), DataConfig(), spec)[0].to_pylist()

    assert texts(SPEC) == ["hello\nplease call", ""]
    assert texts(replace(SPEC, visible_text=None))[0] == f"hello\n{HTML}"


def test_a_rows_other_cells_are_found_by_its_visible_text(write):
    source = unlabelled.UnlabelledSource.read(str(write(ROWS)), DataConfig(), SPEC)
    assert list(source.texts.values()) == [(f"hello\n{HTML}",)]
    assert source.context(ordered_hash(["hello\nplease call"])) == {"ward": "north"}
