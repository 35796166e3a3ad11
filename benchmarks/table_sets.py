"""Sets whose rows have more than a text: columns beside it, a path for a label, or length."""

import random
from dataclasses import dataclass

from python_calamine import CalamineWorkbook

import sets
from finetide.spec import PATH_SEPARATOR


@dataclass(frozen=True)
class Table:
    rows: list[dict[str, str]]  # each has `text`, `label` and the columns
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories]


def purchases() -> Table:
    """A merchant's name repeats with other amounts and purposes, as it does in use."""
    names = {
        "text": "MERCHANT NAME",
        "label": "TRANS CAC DESC 1",
        "amount": "ORIGINAL GROSS AMT",
        "directorate": "Directorate",
        "centre": "TRANS CAC DESC 2",
    }
    rows = []
    for path in sorted(sets.real("purchases-clustering/data-csv").glob("*.csv")):
        header, *body = [line.split(";") for line in path.read_text("latin-1").splitlines()]
        if set(names.values()) <= set(header):
            whole = [
                dict(zip(header, line, strict=True)) for line in body if len(line) == len(header)
            ]
            rows += [{name: row[column].strip() for name, column in names.items()} for row in whole]
    for row in rows:
        row["amount"] = row["amount"].replace(",", "")
    rows = [row for row in rows if row["text"] and row["label"]]
    return Table(_shuffled(rows), ("amount",), ("directorate", "centre"))


def pets() -> Table:
    folder = sets.real("Multimodal-Toolkit/datasets/PetFindermy_Adoption_Prediction")
    numbers = ("Age", "Fee", "Quantity", "PhotoAmt")
    categories = ("Breed1", "State", "Color1", "Sterilized")
    rows = [
        {"text": record["Description"], "label": f"speed {record['AdoptionSpeed']}"}
        | {name: record[name] for name in (*numbers, *categories)}
        for record in sets.records(folder / "val.csv") + sets.records(folder / "test.csv")
    ]
    return Table(_distinct(rows), numbers, categories)


def claims() -> Table:
    lines = sets.real("liar_dataset/train.tsv").read_text("utf-8").splitlines()
    rows = [
        {"text": cells[2], "label": cells[1], "speaker": cells[4], "party": cells[7]}
        for cells in (line.split("\t") for line in lines)
    ]
    return Table(_distinct(rows), categories=("speaker", "party"))


def questions() -> Table:
    lines = sets.real("TREC-HindiData/train_5500.label").read_text("latin-1").splitlines()
    pairs = (line.split(" ", 1) for line in lines)
    return _with_paths([(text, label.split(":")) for label, text in pairs])


def injuries() -> Table:
    workbook = CalamineWorkbook.from_path(sets.real("autocoding-class/msha.xlsx"))
    _, *body = workbook.get_sheet_by_index(0).to_python()
    return _with_paths([(text, [f"{code[0]}00", part]) for _, _, part, code, _, text in body])


def hazards() -> Table:
    folder = sets.real("food-hazard-detection-semeval-2025.github.io/data")
    table = sets.records(folder / "incidents_valid.csv") + sets.records(
        folder / "incidents_test.csv"
    )
    return _with_paths([(row["title"], [row["hazard-category"], row["hazard"]]) for row in table])


def abstracts() -> Table:
    table = sets.records(sets.real("Medical-Abstracts-TC-Corpus/medical_tc_test.csv"))
    rows = [{"text": row["medical_abstract"], "label": row["condition_label"]} for row in table]
    return Table(_distinct(rows))


def complaints() -> Table:
    return Table(_distinct([{"text": text, "label": label} for text, label in sets.complaints()]))


def _with_paths(rows: list[tuple[str, list[str]]]) -> Table:
    joined = [{"text": text, "label": PATH_SEPARATOR.join(path)} for text, path in rows]
    return Table(_distinct(joined))


def _distinct(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    return [row for _, row in sets.shuffled([(row["text"], row) for row in rows], 0)]


def _shuffled(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    return random.Random(0).sample(rows, len(rows))
