"""Each version's report as a page of its own. MLflow shows it only in a small frame."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from finetide.errors import UserError
from finetide.registry.reports import REPORTS_PATH, current_page
from finetide.registry.versions import Registry

# A page quotes users' texts, so it gets no script and none of the rights of MLflow's UI.
_HEADERS = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}


def with_reports(app: ASGIApp) -> ASGIApp:
    """Answer `/reports/NAME@VERSION`, or `/reports/NAME` for the champion, and pass on the rest."""
    reports = Starlette(routes=[Route(f"{REPORTS_PATH}/{{model}}", _report)])

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        is_report = scope["type"] == "http" and scope["path"].startswith(f"{REPORTS_PATH}/")
        await (reports if is_report else app)(scope, receive, send)

    return answer


def _report(request: Request) -> Response:
    registry = Registry()
    try:
        version = registry.get(request.path_params["model"])
        page = current_page(registry, version)
    except UserError as error:
        return PlainTextResponse(str(error), 404)
    if page is None:
        return PlainTextResponse(f"{version} has no report, as the gate has not judged it.", 404)
    return HTMLResponse(page, headers=_HEADERS)
