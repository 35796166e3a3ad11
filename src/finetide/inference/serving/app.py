"""The server's routes, its metrics, and who may use it."""

import asyncio
import hmac
import time
from collections.abc import Coroutine
from dataclasses import replace
from importlib import metadata, resources
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finetide.data.batch.request_log import RequestLog
from finetide.data.beside import Cells
from finetide.data.texts import Texts
from finetide.errors import UserError
from finetide.inference.predicting import Answer, model_input
from finetide.inference.serving import formats
from finetide.inference.serving.batcher import QUEUE_ROWS, Batcher, QueueFull
from finetide.inference.serving.follower import Follower, Served
from finetide.inference.serving.formats import MAX_BYTES, MAX_MEGABYTES, MAX_ROWS, Question, Reply
from finetide.inference.serving.passing_on import LlmMetrics, llm_problem, with_llms_answers
from finetide.inference.unsure import LlmFallback
from finetide.system.sockets import TOKEN_VARIABLE, guarded
from finetide.system.templates import render

MEASURED_ROUTES = ("/predict", "/invocations")
NAMED_PROBLEMS = 10  # of one request


def create_app(
    follower: Follower,
    token: str | None,
    request_log: RequestLog | None,
    fallback: LlmFallback | None = None,
) -> ASGIApp:
    metrics = _ServerMetrics()
    if fallback:
        metrics.registry.register(LlmMetrics(fallback))

    def log_answers(served: Served, parts: Texts, cells: Cells, answers: list[Answer]) -> None:
        if request_log and answers:
            # Joined as the model reads them. Any HTML stays, since the log's readers remove it.
            texts = model_input(parts, replace(served.classifier.spec, visible_text=False))
            request_log.add(served.version, texts, answers, cells)

    def on_batch(served: Served, texts: Texts, cells: Cells, answers: list[Answer]) -> None:
        metrics.count_batch(answers)
        if not fallback:  # else these answers are not final
            log_answers(served, texts, cells, answers)

    async def answer(question: Question, served: Served) -> list[Answer]:
        spec = served.classifier.spec
        texts = formats.question_texts(question, spec)
        cells = formats.question_cells(question, spec)
        answers = await batcher.predict(served, texts, cells, explain=question.explain)
        if fallback:
            answers = await with_llms_answers(fallback, answers, texts, cells, spec)
            await asyncio.to_thread(log_answers, served, texts, cells, answers)
        return answers

    batcher = Batcher(on_batch)
    metrics.waiting_rows.set_function(lambda: batcher.waiting_rows)
    metrics.version.set_function(lambda: follower.served.version or 0)
    metrics.has_problem.set_function(lambda: follower.problem is not None)

    app = FastAPI(
        title="finetide", version=metadata.version("finetide"), docs_url=None, redoc_url=None
    )
    for refused in (RequestValidationError, ValidationError, UserError):
        app.add_exception_handler(refused, _refusal)
    app.add_exception_handler(ClientDisconnect, _dropped)
    private = [_token_check(token)] if token else []

    @app.post("/predict", dependencies=private, response_model=Reply)
    async def predict(request: Request, question: Question) -> Response:
        """One prediction for each text, each text with its pair, or each row."""
        served = follower.served
        return _reply(served, await _while_connected(request, answer(question, served)))

    @app.post("/invocations", dependencies=private, response_model=Reply)
    async def invoke(request: Request) -> Response:
        """The same, in the formats of `mlflow models serve`."""
        body = await request.body()
        served = follower.served
        spec = served.classifier.spec
        question = formats.mlflow_question(body, request.headers.get("content-type", ""), spec)
        answers = await _while_connected(request, answer(question, served))
        return _reply(served, [formats.mlflow_answer(row, spec) for row in answers])

    @app.get("/health")
    @app.get("/ping", include_in_schema=False)
    async def health() -> dict[str, Any]:
        """`problem` says why the champion or the LLM may not answer, or the log is not kept."""
        served = follower.served
        log_problem = request_log.problem if request_log else None
        problem = follower.problem or log_problem
        if fallback and not problem:
            problem = llm_problem(fallback, served.classifier.spec)
        return {
            "name": served.name,
            "version": served.version,
            **formats.description(served.classifier.spec),
            "runtime": served.classifier.runtime,
            "problem": problem,
        }

    @app.get("/metrics", dependencies=private, response_class=Response, name="metrics")
    async def prometheus_metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    trial_page = resources.files(__package__).joinpath("page.html").read_text("utf-8")

    @app.get("/", include_in_schema=False)
    def try_a_text() -> Response:
        return HTMLResponse(trial_page)

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        """FastAPI's own page would load its scripts from the internet."""
        values = {"api": app.openapi()}
        page = render(str(__package__), "docs.html.jinja", values, type_in_words=_type_in_words)
        return HTMLResponse(page)

    return metrics.measuring(guarded(_with_body_limit(app), None if token else TOKEN_VARIABLE))


def _with_body_limit(app: ASGIApp) -> ASGIApp:
    """Stop reading a body at `MAX_BYTES`. Starlette's own refusal does not name the limit."""

    async def limited_app(scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def limited_receive() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BYTES:
                raise HTTPException(413, f"A request may have {MAX_MEGABYTES} MB. Split it up.")
            return message

        await app(scope, limited_receive, send)

    return limited_app


async def _while_connected(
    request: Request, answering: Coroutine[Any, Any, list[Answer]]
) -> list[Answer]:
    """Wait for a request's answers, but give up as soon as its client has gone."""
    prediction = asyncio.create_task(answering)
    # Once the body is read, the only message left is that the client has gone.
    disconnection = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([prediction, disconnection], return_when=asyncio.FIRST_COMPLETED)
        if not prediction.done():
            raise ClientDisconnect
        return prediction.result()
    except QueueFull:
        busy = f"{QUEUE_ROWS:,} rows can wait, and no more. Try again shortly."
        raise HTTPException(503, busy, {"Retry-After": "1"}) from None
    finally:
        prediction.cancel()
        disconnection.cancel()


def _reply(served: Served, answers: list[Answer]) -> Response:
    return JSONResponse({"name": served.name, "version": served.version, "predictions": answers})


async def _dropped(request: Request, error: Exception) -> Response:
    return Response(status_code=499)  # nginx's number for it, which only /metrics shows


async def _refusal(request: Request, error: Exception) -> Response:
    """Say what is wrong in a sentence. The stock answer would repeat the whole request."""
    if not isinstance(error, RequestValidationError | ValidationError):
        return JSONResponse({"detail": str(error)}, 422)
    problems = error.errors()
    if any(problem["type"] == "too_long" for problem in problems):
        return JSONResponse({"detail": f"A request may have {MAX_ROWS:,} rows. Split it up."}, 413)
    sentences = [formats.problem_in_words(problem) for problem in problems[:NAMED_PROBLEMS]]
    return JSONResponse({"detail": " ".join(sentences)}, 422)


def _token_check(token: str) -> Any:
    """The dependency of a route that only the token's holders may use."""

    async def check(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
        if not hmac.compare_digest(bearer.credentials.encode(), token.encode()):
            raise HTTPException(401, "The token is wrong.", {"WWW-Authenticate": "Bearer"})

    return Depends(check)


def _type_in_words(schema: dict[str, Any]) -> str:
    """A JSON schema's type, such as "a list of up to 1,000 strings or null"."""
    if "anyOf" in schema:
        return " or ".join(map(_type_in_words, schema["anyOf"]))
    if schema["type"] == "array":
        limit = f"up to {schema['maxItems']:,} " if "maxItems" in schema else ""
        return f"a list of {limit}{_type_in_words(schema['items'])}s"
    return str(schema["type"])


class _ServerMetrics:
    """What /metrics shows. Each app has a registry of its own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "finetide", "registry": self.registry}
        self.requests = Counter("requests", "By route and status.", ["route", "status"], **common)
        self.seconds = Histogram("request_seconds", "The time to answer.", **common)
        self.rows = Counter("rows", "Rows answered.", **common)
        self.confident_rows = Counter("confident_rows", "Rows answered as confident.", **common)
        self.batches = Counter("batches", "Passes of the model.", **common)
        self.waiting_rows = Gauge("waiting_rows", "Rows that are being answered.", **common)
        self.version = Gauge("model_version", "The version that answers.", **common)
        self.has_problem = Gauge("model_problem", "1 while the champion cannot be had.", **common)

    def count_batch(self, answers: list[Answer]) -> None:
        self.batches.inc()
        self.rows.inc(len(answers))
        self.confident_rows.inc(sum(answer.get("confident", False) for answer in answers))

    def measuring(self, app: ASGIApp) -> ASGIApp:
        """The app, with its requests for predictions counted and timed."""

        async def measured_app(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def measured_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.requests.labels(scope["path"], message["status"]).inc()
                    self.seconds.observe(time.perf_counter() - started)
                await send(message)

            is_measured = scope.get("path") in MEASURED_ROUTES
            await app(scope, receive, measured_send if is_measured else send)

        return measured_app
