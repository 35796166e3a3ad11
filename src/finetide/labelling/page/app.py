"""The labelling page's routes."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp

from finetide.data.batch.unlabelled import CONTEXT_CHARACTERS
from finetide.data.review_format import (
    AT_RANDOM,
    DISPUTED,
    FOUND,
    RARE,
    UNDECIDED,
    UNFAMILIAR,
    id_of,
)
from finetide.errors import UserError
from finetide.evaluation.headline import Headline
from finetide.evaluation.scores import Array
from finetide.labelling.page import trained
from finetide.labelling.page.learner import ActiveLearner
from finetide.labelling.page.learning import Proposal
from finetide.labelling.page.pipeline_run import PipelineRun
from finetide.labelling.page.problems import cause_in_words
from finetide.labelling.page.session import HELD_SECONDS, LabelChange, NeedsConsent
from finetide.system.files import plain
from finetide.system.secret import protected
from finetide.system.sockets import TOKEN_VARIABLE, guarded
from finetide.system.text import shorten

MAX_BYTES = 2**20  # of a request
LISTED_ROWS = 40
NEIGHBOURS = 3  # that are shown beside a label that looks wrong
SHOWN_CHARACTERS = 50_000  # of a text
TYPED_CHARACTERS = 2000  # of a name, a description or a search
ASKING_REASONS = (AT_RANDOM, DISPUTED, RARE, UNDECIDED, UNFAMILIAR)  # a person found any other row

ShortText = Annotated[str, Field(max_length=TYPED_CHARACTERS)]
PostedRowId = Annotated[str, Field(pattern=r"^r[0-9a-f]{16}$")]
JsonObject = dict[str, Any]


class NextRowRequest(BaseModel):
    tab: ShortText
    skip: PostedRowId | None = None
    back: PostedRowId | None = None


class UnskipRequest(BaseModel):
    ids: list[PostedRowId] | None = None  # by default, all


class PostedAnswer(BaseModel):
    id: PostedRowId
    labels: tuple[ShortText, ...] | None
    was: tuple[ShortText, ...] | None = None
    reason: ShortText = FOUND
    suggestion: tuple[ShortText, ...] | None = None


class AnswersRequest(BaseModel):
    answers: list[PostedAnswer]
    by: ShortText = ""
    insist: bool = False


class ClassRequest(BaseModel):
    name: ShortText
    description: ShortText = ""
    old: ShortText | None = None
    insist: bool = False


class SearchRequest(BaseModel):
    by: Literal["words", "meaning", "row"] = "words"
    query: ShortText = ""
    among: Literal["unlabelled", "answers", "labelled"] = "unlabelled"
    label: ShortText | None = None
    who: ShortText | None = None
    count: int = Field(LISTED_ROWS, ge=1, le=1000)


def create_app(
    learner: ActiveLearner, pipeline_run: PipelineRun, secret: str, *, is_shared: bool = False
) -> ASGIApp:
    """The page and its API. One that is shared answers under any name of this machine."""
    routes = _PageRoutes(learner, pipeline_run)
    api = APIRouter(prefix="/api")
    api.get("/state")(routes.state)
    api.post("/next")(routes.next_row)
    api.post("/unskip")(routes.unskip)
    api.post("/answers")(routes.answer)
    api.post("/search")(routes.search)
    api.get("/suspects")(routes.suspects)
    api.get("/groups")(routes.topics)
    api.post("/classes")(routes.set_class)
    api.post("/classes/remove")(routes.remove_class)
    api.post("/run")(routes.run)
    api.get("/models")(routes.models)
    api.get("/report")(routes.report)

    app = FastAPI(openapi_url=None)
    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).resolve().parent / "static", html=True))
    app.add_exception_handler(UserError, _refusal)
    app.add_exception_handler(OSError, _failed_write)
    app.add_exception_handler(RequestValidationError, _malformed)
    app.add_exception_handler(Exception, _failure)  # which the terminal still gets in full

    private = protected(RequestBodyLimitMiddleware(app, MAX_BYTES), secret)
    return guarded(private, None if is_shared else TOKEN_VARIABLE)


class _PageRoutes:
    """What each route does. The page knows a row by its id, and the session by its place."""

    def __init__(self, learner: ActiveLearner, pipeline_run: PipelineRun) -> None:
        self._learner = learner
        self._pipeline_run = pipeline_run
        self._session = learner.session
        self._project = learner.session.project
        self._pool = learner.session.pool
        self._default_user = os.environ.get("USER") or "someone"

    def state(self) -> JsonObject:
        session = self._session
        project = self._project
        session.take_edits()

        sizes = session.class_sizes()
        classes = [
            {"name": name, "description": description, "rows": sizes[name]}
            for name, description in project.classes.items()
        ]
        curve = self._learner.analysis.curve
        return {
            "name": project.config.name,
            "multilabel": project.is_multilabel,
            "levels": project.levels,
            "classes": classes,
            "renames": list(session.file.record.renames.items()),
            "rows": len(self._pool.ids),
            "read": int(self._pool.is_read.sum()),
            "labelled": len(session.labels),
            "by_machine": len(session.machine_answers.keys() - session.labels.keys()),
            "measuring": session.count_measuring(),
            "suspects": len(session.unchecked_suspects()),
            "learning": self._learner.is_behind,
            "estimate": _shown_figure(session.refit.estimate),
            "curve": plain(curve) | {"verdict": curve.verdict()} if curve else None,
            "problems": list(self._learner.problems.values()),
            "notice": session.file.problem or session.file.notice,
            "answers": str(project.answers_file),
            "config": str(project.config_file),
            "user": self._default_user,
            "run": self._pipeline_run.status(),
        }

    def next_row(self, request: NextRowRequest) -> JsonObject:
        if request.skip:
            self._session.skip([self._place(request.skip)])
        is_fit_pending = not self._learner.has_fitted and not self._learner.problems
        if is_fit_pending and len(self._project.classes) > 1:
            return {"row": None, "waiting": True}

        back = self._place(request.back) if request.back else None
        proposal = self._session.next_for(request.tab, back)
        row = self._shown(proposal.place, proposal) if proposal else None
        return {
            "row": row,
            "skipped": len(self._session.skipped),
            "held": self._session.count_held(request.tab),
            "held_minutes": HELD_SECONDS // 60,
        }

    def unskip(self, request: UnskipRequest) -> None:
        places = self._session.skipped if request.ids is None else map(self._place, request.ids)
        self._session.skip(list(places), is_skipped=False)

    def answer(self, request: AnswersRequest) -> None:
        changes = [
            LabelChange(
                place=self._place(answer.id),
                labels=answer.labels,
                was=answer.was,
                reason=answer.reason if answer.reason in ASKING_REASONS else FOUND,
                suggestion=answer.suggestion,
            )
            for answer in request.answers
        ]
        who = request.by.strip() or self._default_user
        self._session.answer(changes, who, insist=request.insist)

    def search(self, request: SearchRequest) -> JsonObject:
        places = self._places_to_search(request)
        if request.by == "words":
            matches = places[np.isin(places, self._pool.with_words(request.query))]
        elif request.by == "meaning":
            matches = self._pool.nearest(request.query, places)
        else:
            matches = self._pool.nearest(self._place(request.query), places)
        return {"rows": self._all_shown(matches[: request.count].tolist()), "total": len(matches)}

    def _places_to_search(self, request: SearchRequest) -> Array:
        labels = self._session.labels
        answers = self._session.answers
        if request.among == "unlabelled":
            # From the end, which leaves the rows that are next to be drawn at random as they are.
            return np.setdiff1d(np.arange(len(self._pool.ids)), list(labels))[::-1]

        places = list(reversed(answers if request.among == "answers" else labels))  # newest first
        if request.label:
            places = [place for place in places if request.label in labels.get(place, ())]
        if request.who:
            own = {place for place, answer in answers.items() if answer.by == request.who}
            places = [place for place in places if place in own]
        return np.array(places, int)

    def suspects(self) -> list[JsonObject]:
        labelled = np.array(list(self._session.labels), int)
        rows = []
        for suspect in self._session.unchecked_suspects()[:LISTED_ROWS]:
            nearest = self._pool.nearest(suspect.place, labelled[labelled != suspect.place])
            neighbours = self._all_shown(nearest[:NEIGHBOURS].tolist())
            rows.append(self._shown(suspect.place, suspect) | {"neighbours": neighbours})
        return rows

    def topics(self) -> list[JsonObject]:
        topics = []
        for topic in self._learner.analysis.topics:
            places = [place for place in topic.places if place not in self._session.labels]
            if places:
                topics.append({"words": topic.words, "rows": self._all_shown(places[:LISTED_ROWS])})
        return topics

    def set_class(self, request: ClassRequest) -> JsonObject:
        name = self._session.set_class(
            request.old, request.name, request.description, insist=request.insist
        )
        return {"name": name}

    def remove_class(self, request: ClassRequest) -> None:
        self._session.remove_class(request.name)

    def run(self) -> None:
        classes_with_rows = {*self._session.class_sizes(), *self._session.machine_answers.values()}
        if len(classes_with_rows) < 2:
            raise UserError("A model needs rows of two classes. Label some more first.")
        self._pipeline_run.start(self._project.secret_flags())

    def models(self) -> list[JsonObject]:
        return trained.shown_models(self._session.registry, str(self._project.config.name))

    def report(self, version: int) -> str:
        page = trained.report_of(self._session.registry, str(self._project.config.name), version)
        if not page:
            raise HTTPException(404, "That version has no report.")
        return page

    def _place(self, row_id: str) -> int:
        try:
            return self._pool.places[int(row_id[1:], 16)]
        except (KeyError, ValueError):
            raise UserError("That row is not among these texts. Reload the page.") from None

    def _shown(self, place: int, proposal: Proposal | None = None) -> JsonObject:
        answer = self._session.answers.get(place)
        columns = self._session.columns(place)
        return {
            "id": id_of(self._pool.ids[place]),
            "texts": [shorten(text, SHOWN_CHARACTERS) for text in self._pool.rows[place]],
            "columns": [(name, shorten(cell, CONTEXT_CHARACTERS)) for name, cell in columns],
            "context": self._session.context(place),
            "labels": self._session.labels.get(place),
            "by": answer.by if answer else None,
            "reason": proposal.reason if proposal else None,
            "suggested": self._still_classes(proposal.suggested) if proposal else [],
            "machine": self._still_classes(proposal.machine) if proposal else [],
            "likely": self._still_classes(proposal.likely) if proposal else [],
        }

    def _all_shown(self, places: list[int]) -> list[JsonObject]:
        return [self._shown(place) for place in places]

    def _still_classes(self, names: list[str]) -> list[str]:
        """A class may have been renamed or removed since the last refit."""
        return [name for name in names if name in self._project.classes]


def _shown_figure(headline: Headline | None) -> JsonObject | None:
    """With the words that a run's summary has for it."""
    if not headline:
        return None
    figures: JsonObject = plain(headline)
    return figures | {
        "figure": headline.figure,
        "span": headline.span,
        "brief": headline.in_brief(),
        "predicate": headline.predicate(),
        "has_too_few_rows": headline.has_too_few_rows,
    }


async def _refusal(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, NeedsConsent) else 422)


async def _malformed(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    if any(problem["type"] == "string_too_long" for problem in error.errors()):
        detail = f"That is over {TYPED_CHARACTERS:,} characters. Shorten it."
    else:
        detail = "finetide did not understand the page. Reload it."
    return JSONResponse({"detail": detail}, 422)


async def _failed_write(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": cause_in_words(error)}, 507)


async def _failure(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": cause_in_words(error)}, 500)
