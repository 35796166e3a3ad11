"""Run as a module, this is the registry's UI and the reports, on loopback and behind the secret."""

import sys

import uvicorn
from starlette.types import Scope

from finetide.flows.services.report_pages import with_reports
from finetide.registry import connection, database
from finetide.system import secret
from finetide.system.sockets import guarded


def serve(port: int) -> None:
    from mlflow.server.fastapi_app import app
    from mlflow.server.handlers import initialize_backend_stores

    uri = connection.tracking_uri()
    initialize_backend_stores(uri, uri, database.artifact_root().as_uri())
    protected = secret.protected(with_reports(app), secret.of_workspace(), _is_health_check)
    # MLflow itself refuses other names than this machine's, which have no cookie either.
    uvicorn.run(guarded(protected, None), host="127.0.0.1", port=port, log_level="warning")


def _is_health_check(scope: Scope) -> bool:
    return bool(scope["path"] == "/health")


if __name__ == "__main__":
    serve(int(sys.argv[1]))
