"""The labelling page's routes."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp

from finetide.data.corrections.reading import AT_RANDOM, FOUND, RARE, UNDECIDED, UNFAMILIAR, id_of
from finetide.errors import UserError
from finetide.labelling.page.learner import Learner
from finetide.labelling.page.learning import Hint
from finetide.labelling.page.session import Change, NeedsConsent
from finetide.labelling.page.training import Training
from finetide.system.files import plain
from finetide.system.secret import protected
from finetide.system.sockets import TOKEN_VARIABLE, guarded
from finetide.system.text import shorten

MAX_BYTES, LISTED_ROWS, NEIGHBOURS, SHOWN_CHARACTERS = 2**20, 40, 3, 50_000
Words = Annotated[str, Field(max_length=2000)]
Id = Annotated[str, Field(pattern=r"^r[0-9a-f]{16}$")]


class Tab(BaseModel):
    tab: Words
    skip: Id | None = None
    back: Id | None = None


class Skips(BaseModel):
    ids: list[Id] | None = None  # by default, all


class Given(BaseModel):
    id: Id
    labels: tuple[Words, ...] | None
    was: tuple[Words, ...] | None = None
    reason: Words = FOUND
    suggestion: tuple[Words, ...] | None = None


class Answers(BaseModel):
    answers: list[Given]
    by: Words = ""
    insist: bool = False


class Class(BaseModel):
    name: Words
    description: Words = ""
    old: Words | None = None
    insist: bool = False


class Query(BaseModel):
    by: Literal["words", "meaning", "row"] = "words"
    query: Words = ""
    among: Literal["unlabelled", "answers", "labelled"] = "unlabelled"
    label: Words | None = None
    who: Words | None = None
    count: int = Field(LISTED_ROWS, ge=1, le=1000)


def create_app(
    learner: Learner, training: Training, secret: str, is_shared: bool = False
) -> ASGIApp:
    """A page that `is_shared` answers under any name of this machine."""
    sitting, api = learner.sitting, APIRouter(prefix="/api")
    project, pool, user = sitting.project, sitting.pool, os.environ.get("USER") or "someone"

    def place_of(row_id: str) -> int:
        if (place := pool.places.get(int(row_id[1:], 16))) is None:
            raise UserError("That row is not among these texts. Reload the page.")
        return place

    def still_known(names: list[str]) -> list[str]:
        return [name for name in names if name in project.classes]

    def shown(place: int, hint: Hint | None = None) -> dict[str, Any]:
        answer = sitting.answers.get(place)
        return {
            "id": id_of(pool.ids[place]),
            "texts": [shorten(text, SHOWN_CHARACTERS) for text in pool.rows[place]],
            "context": sitting.context(place),
            "labels": sitting.labels.get(place),
            "by": answer and answer.by,
            "reason": hint and hint.reason,
            "suggested": still_known(hint.suggested if hint else []),
            "likely": still_known(hint.likely if hint else []),
        }

    def doubted() -> list[Hint]:
        return [one for one in sitting.findings.suspects if sitting.is_unchecked(one.place)]

    @api.get("/state")
    def state() -> Any:
        sitting.take_edits()
        sizes, curve = sitting.sizes(), learner.survey.curve
        classes = project.classes.items()
        return {
            "name": project.config.name,
            "multilabel": project.is_multilabel,
            "classes": [{"name": n, "description": w, "rows": sizes[n]} for n, w in classes],
            "renames": list(sitting.file.record.renames.items()),
            "rows": len(pool.ids),
            "read": int(pool.is_read.sum()),
            "labelled": len(sitting.labels),
            "measuring": sum(map(sitting.measures, sitting.labels)),
            "suspects": len(doubted()),
            "learning": learner.is_behind,
            "estimate": plain(sitting.findings.estimate),
            "curve": curve and plain(curve) | {"verdict": curve.verdict()},
            "problems": list(learner.problems.values()),
            "notice": sitting.file.problem or sitting.file.notice,
            "answers": str(project.answers_file),
            "config": str(project.config_file),
            "user": user,
            "run": training.status(),
        }

    @api.post("/next")
    def next_row(asking: Tab) -> Any:
        if asking.skip:
            sitting.skip([place_of(asking.skip)])
        if len(project.classes) > 1 and not (learner.has_fitted or learner.problems):
            return {"row": None, "waiting": True}
        hint = sitting.next_for(asking.tab, place_of(asking.back) if asking.back else None)
        return {"row": hint and shown(hint.place, hint), "skipped": len(sitting.skipped)}

    @api.post("/unskip")
    def unskip(given: Skips) -> None:
        places = sitting.skipped if given.ids is None else map(place_of, given.ids)
        sitting.skip(list(places), is_skipped=False)

    @api.post("/answers")
    def answer(given: Answers) -> None:
        reasons = {one: one for one in (AT_RANDOM, RARE, UNDECIDED, UNFAMILIAR)}
        changes = [
            Change(place_of(a.id), a.labels, a.was, reasons.get(a.reason, FOUND), a.suggestion)
            for a in given.answers
        ]
        sitting.answer(changes, given.by.strip() or user, given.insist)

    @api.post("/search")
    def search(asked: Query) -> Any:
        labels, answers = sitting.labels, sitting.answers
        # From the end, which leaves the rows that are next to be drawn at random as they are.
        places: Iterable[int] = (at for at in reversed(range(len(pool.ids))) if at not in labels)
        if asked.among != "unlabelled":  # the newest first
            places = reversed(answers if asked.among == "answers" else labels)
            places = (at for at in places if not asked.label or asked.label in labels.get(at, ()))
            places = (
                at
                for at in places
                if not asked.who or (at in answers and answers[at].by == asked.who)
            )
        found = np.fromiter(places, int)
        if asked.by == "words":
            found = found[np.isin(found, pool.with_words(asked.query))]
        elif asked.by == "meaning":
            found = pool.nearest(asked.query, found)
        else:
            found = pool.nearest(place_of(asked.query), found)
        return {"rows": list(map(shown, found[: asked.count].tolist())), "total": len(found)}

    @api.get("/suspects")
    def suspects() -> Any:
        labelled, rows = np.array(list(sitting.labels), int), []
        for hint in doubted()[:LISTED_ROWS]:
            near = pool.nearest(hint.place, labelled[labelled != hint.place])[:NEIGHBOURS]
            rows.append(shown(hint.place, hint) | {"neighbours": list(map(shown, near.tolist()))})
        return rows

    @api.get("/groups")
    def groups() -> Any:
        return [
            {"words": group.words, "rows": list(map(shown, free[:LISTED_ROWS]))}
            for group in learner.survey.groups
            if (free := [at for at in group.places if at not in sitting.labels])
        ]

    @api.post("/classes")
    def set_class(given: Class) -> Any:
        return {"name": sitting.set_class(given.old, given.name, given.description, given.insist)}

    @api.post("/classes/remove")
    def remove_class(given: Class) -> None:
        sitting.remove_class(given.name)

    @api.post("/run")
    def run() -> None:
        if len(sitting.sizes()) < 2:
            raise UserError("A model needs rows of two classes. Label some more first.")
        training.start()

    @api.get("/report")
    def report() -> Any:
        if not (path := training.status().get("result", {}).get("model", {}).get("report")):
            raise HTTPException(404, "There is no report yet. Train a model first.")
        return Path(path).read_text("utf-8")

    app = FastAPI(openapi_url=None)
    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).resolve().parent / "static", html=True))
    for kind in (UserError, OSError):
        app.add_exception_handler(kind, _refusal)
    private = protected(RequestBodyLimitMiddleware(app, MAX_BYTES), secret)
    return guarded(private, None if is_shared else TOKEN_VARIABLE)


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, OSError):
        cause = f"It could not be written: {error.strerror}. Check the disk and its permissions."
        return JSONResponse({"detail": cause}, 507)
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, NeedsConsent) else 422)
