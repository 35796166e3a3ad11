"""The server's routes, its limits, and who may use it."""

import asyncio
import time
from importlib import metadata, resources
from typing import Annotated, Any

import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finetide.data.batch.request_log import RequestLog
from finetide.data.columns import joined
from finetide.data.dataset import Texts
from finetide.errors import UserError
from finetide.inference.predicting import Answer
from finetide.inference.serving import access, docs, invocations
from finetide.inference.serving.batcher import QUEUE_ROWS, Batcher, QueueFull
from finetide.inference.serving.follower import Follower, Served
from finetide.spec import Spec
from finetide.system.sockets import TOKEN_VARIABLE, guarded
from finetide.system.text import quoted

MAX_BYTES, MAX_ROWS = 2 * 2**20, 1000
_ROUTES = ("/predict", "/invocations")
# Any constraint makes pydantic refuse half a surrogate pair, which no tokenizer can take.
Text = Annotated[str, Field(max_length=MAX_BYTES)]
_CELL = TypeAdapter[str | None](Text | None)


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"texts": ["Hi"]}]})

    texts: list[Text] | None = Field(None, max_length=MAX_ROWS, description="One for each row.")
    pairs: list[Text] | None = Field(None, max_length=MAX_ROWS, description="Only for pairs.")
    rows: list[dict[str, Any]] | None = Field(
        None, max_length=MAX_ROWS, description="In place of texts: with the `fields` of /health."
    )
    explain: bool = Field(False, description="Adds `words` and `similar` to each prediction.")


class Reply(BaseModel):
    name: str = Field(description="The model's.")
    version: int | None = Field(description="The one that answered; null outside the registry.")
    predictions: list[dict[str, Any]] = Field(description="The rows of `finetide predict --json`.")


class _Meters:
    def __init__(self) -> None:
        self.registry = ours = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=ours)
        shared: dict[str, Any] = {"namespace": "finetide", "registry": ours}
        counter, histogram, gauge = prometheus.Counter, prometheus.Histogram, prometheus.Gauge
        self.requests = counter("requests", "By route and status.", ["route", "status"], **shared)
        self.seconds = histogram("request_seconds", "The time to answer.", **shared)
        self.rows = counter("rows", "Rows answered.", **shared)
        self.confident = counter("confident_rows", "Rows answered as confident.", **shared)
        self.batches = counter("batches", "Passes of the model.", **shared)
        self.waiting = gauge("waiting_rows", "Rows that are being answered.", **shared)
        self.version = gauge("model_version", "The version that answers.", **shared)
        self.behind = gauge("model_problem", "1 while the champion cannot be had.", **shared)

    def watching(self, app: ASGIApp) -> ASGIApp:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            async def counted(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.requests.labels(scope["path"], message["status"]).inc()
                    self.seconds.observe(time.perf_counter() - started)
                await send(message)

            started = time.perf_counter()
            await app(scope, receive, counted if scope.get("path") in _ROUTES else send)

        return answer


def create_app(follower: Follower, token: str | None, request_log: RequestLog | None) -> ASGIApp:
    meters = _Meters()

    def note(served: Served, texts: Texts, answers: list[Answer]) -> None:
        meters.batches.inc()
        meters.rows.inc(len(answers))
        meters.confident.inc(sum(answer.get("confident", False) for answer in answers))
        if request_log:
            if served.classifier.spec.join:  # kept as the one text that the model reads
                texts = [list(map(joined, zip(*texts, strict=True)))]
            request_log.add(served.version, texts, answers)

    batcher = Batcher(note)
    meters.waiting.set_function(lambda: batcher.waiting_rows)
    meters.version.set_function(lambda: follower.served.version or 0)
    meters.behind.set_function(lambda: follower.problem is not None)

    async def answered(request: Request, question: Question, served: Served) -> list[Answer]:
        texts = _texts_for(served.classifier.spec, question)
        work = asyncio.create_task(batcher.predict(served, texts, question.explain))
        # Once the body is read, the only message left is that the client has gone.
        gone = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ClientDisconnect
            return work.result()
        except QueueFull:
            busy = f"{QUEUE_ROWS:,} rows can wait, and no more. Try again shortly."
            raise HTTPException(503, busy, {"Retry-After": "1"}) from None
        finally:
            work.cancel()
            gone.cancel()

    app = FastAPI(
        title="finetide", version=metadata.version("finetide"), docs_url=None, redoc_url=None
    )
    for kind in (RequestValidationError, ValidationError, UserError):
        app.add_exception_handler(kind, _refusal)
    app.add_exception_handler(ClientDisconnect, _dropped)
    private = access.private(token)

    @app.post("/predict", dependencies=private, response_model=Reply)
    async def predict(request: Request, question: Question) -> Response:
        """One prediction for each text, each text with its pair, or each row."""
        served = follower.served
        return _reply(served, await answered(request, question, served))

    @app.post("/invocations", dependencies=private, response_model=Reply)
    async def invoke(request: Request) -> Response:
        """The same, in the formats of `mlflow models serve`."""
        body, served = await request.body(), follower.served
        spec = served.classifier.spec
        fields = invocations.as_request(body, request.headers.get("content-type", ""), spec)
        answers = await answered(request, Question(**fields), served)
        return _reply(served, [invocations.as_mlflow_answers(one, spec) for one in answers])

    @app.get("/health")
    @app.get("/ping", include_in_schema=False)
    async def health() -> dict[str, Any]:
        """`problem` says why the champion may not be what answers, or the log is not written."""
        served = follower.served
        return {
            "name": served.name,
            "version": served.version,
            "pairs": len(served.classifier.spec.text) == 2,
            "fields": _fields_of(served.classifier.spec),
            "runtime": served.classifier.runtime,
            "problem": follower.problem or (request_log and request_log.problem),
        }

    @app.get("/metrics", dependencies=private, response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        text = prometheus.generate_latest(meters.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    page = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    app.get("/", include_in_schema=False)(lambda: HTMLResponse(page))
    app.get("/docs", include_in_schema=False)(lambda: HTMLResponse(docs.page(app.openapi())))
    limited = RequestBodyLimitMiddleware(app, MAX_BYTES)
    return meters.watching(guarded(limited, None if token else TOKEN_VARIABLE))


def _fields_of(spec: Spec) -> list[str]:
    return spec.join or spec.text or ["text"]


def _texts_in(rows: list[dict[str, Any]], spec: Spec) -> Texts:
    """Every field must be there, so that a misspelt one is not taken for a blank."""
    fields = _fields_of(spec)

    def cell(at: int, name: str) -> str:
        if name not in rows[at]:
            wanted = ", ".join(map(quoted, fields))
            raise UserError(f"rows[{at}] has no {quoted(name)}. Give each row {wanted}.")
        try:
            return _CELL.validate_python(rows[at][name]) or ""
        except ValidationError:
            place = f"rows[{at}][{quoted(name)}]"
            raise UserError(f"{place} must be a string of valid Unicode, or null.") from None

    return [[cell(at, name) for at in range(len(rows))] for name in fields]


def _texts_for(spec: Spec, question: Question) -> Texts:
    texts, pairs = question.texts, question.pairs
    if question.rows is not None and texts is None and pairs is None:
        return _texts_in(question.rows, spec)
    if texts is None or question.rows is not None:
        raise UserError("Give either `texts`, as a list of strings, or `rows`.")
    if pairs is not None and len(pairs) != len(texts):
        raise UserError(f"There are {len(texts)} texts but {len(pairs)} pairs. Give one for each.")
    if texts and spec.text and (pairs is None) != (len(spec.text) == 1):
        remedy = "Give the second texts as `pairs`" if pairs is None else "Leave `pairs` out"
        raise UserError(f"The model was trained for {spec.purpose}. {remedy}.")
    return [texts] if pairs is None else [texts, pairs]


def _reply(served: Served, answers: list[Answer]) -> Response:
    return JSONResponse({"name": served.name, "version": served.version, "predictions": answers})


async def _dropped(request: Request, error: Exception) -> Response:
    return Response(status_code=499)  # nginx's number for it, which only /metrics shows


async def _refusal(request: Request, error: Exception) -> Response:
    """In a sentence that names the rows. The stock answer would repeat the whole request."""
    if not isinstance(error, RequestValidationError | ValidationError):
        return JSONResponse({"detail": str(error)}, 422)
    problems = error.errors()
    if any(problem["type"] == "too_long" for problem in problems):
        return JSONResponse({"detail": f"A request may have {MAX_ROWS:,} rows. Split it up."}, 413)
    return JSONResponse({"detail": " ".join(map(_in_words, problems[:10]))}, 422)


def _in_words(problem: Any) -> str:
    place = list(problem["loc"][problem["loc"][:1] == ("body",) :])
    if problem["type"] == "json_invalid" or not place:
        return 'Send JSON such as {"texts": ["Some text."]}, with Content-Type: application/json.'
    if problem["type"] == "extra_forbidden":
        known = "`texts`, `pairs`, `rows` and `explain`"
        return f"{ascii(quoted(place[0]))[1:-1]} is not a field: there are {known}."
    if wanted := {"rows": "a list of objects", "explain": "true or false"}.get(place[0]):
        return f"`{place[0]}` must be {wanted}."
    if len(place) == 1:
        return f"`{place[0]}` must be a list of strings."
    return f"{place[0]}[{place[1]}] must be a string of valid Unicode."
