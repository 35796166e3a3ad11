"""A champion is given today's columns, as far as it can read them."""

from types import SimpleNamespace

import numpy as np

from finetide.data.cell_values import code_of
from finetide.evaluation.champion_columns import champion_columns, lacking_columns
from finetide.evaluation.record import ColumnUse
from finetide.spec import Spec
from support.tables import dataset_of


def test_columns_may_change_their_spelling_their_kind_and_their_decimal_mark(saved):
    cells = {"Amount": "1,250", "store": "41326", "rooms": "many", "desk": "7"}
    rows = [{"text": f"ticket number {n}", "label": "ab"[n % 2]} | cells for n in range(20)]
    dataset = dataset_of(saved(rows), columns=list(cells), decimal="comma")
    assert list(dataset.spec.columns.values()) == ["number", "category", "category", "number"]

    kinds = dict.fromkeys(["amount", "store", "rooms", "age"], "number") | {"desk": "category"}
    spec = Spec("binary", ["text"], "label", ["a", "b"], columns=kinds)
    given = champion_columns(spec, dataset, np.array([0]))
    np.testing.assert_array_equal(given, [[1.25, 41326, np.nan, np.nan, code_of(7)]])

    uses = [ColumnUse(name, kind, used=True) for name, kind in kinds.items()]
    assert lacking_columns(SimpleNamespace(spec=spec, columns=uses), dataset) == ["rooms", "age"]
