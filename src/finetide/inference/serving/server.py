"""`finetide serve`: the app on a socket, with the follower beside it."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from finetide.config.sections import ModelConfig, ServeConfig
from finetide.errors import UserError
from finetide.system.sockets import TOKEN_VARIABLE, address_of, is_loopback, listening

if TYPE_CHECKING:
    from finetide.inference.serving.follower import Served


def required_token(host: str, risk: str = "use the model") -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not token and not is_loopback(host):
        raise UserError(
            f"Listening on {host} lets others {risk}, so it needs a token. Set "
            f"{TOKEN_VARIABLE} to a long secret, which clients send as `Authorization: Bearer`."
        )
    return token


def serve(
    model: str,
    config: ServeConfig,
    device: str,
    loading: ModelConfig,
    ready: Callable[["Served", str], None],
) -> None:
    """Runs until it is interrupted, and answers the requests that it has taken before it ends."""
    token = required_token(config.host)
    listening(config.host, config.port, "the model").close()  # before the slow part
    import uvicorn

    from finetide.data.batch.request_log import RequestLog
    from finetide.inference.serving.app import create_app
    from finetide.inference.serving.follower import Follower
    from finetide.registry.versions import Registry

    follower = Follower(
        Registry(), model, device, loading.trust_remote_code, config.quote_rows, loading.revision
    )
    stopping = threading.Event()
    app = create_app(
        follower, token, RequestLog(Path(config.log).expanduser()) if config.log else None
    )
    # Longer than a load balancer's, which would else send on a connection that is being closed.
    options = uvicorn.Config(app, log_level="warning", access_log=False, timeout_keep_alive=75)
    threading.Thread(target=follower.follow, args=[stopping], daemon=True).start()
    try:
        with listening(config.host, config.port, "the model") as listener:
            ready(follower.served, address_of(config.host, config.port))
            uvicorn.Server(options).run([listener])
    finally:
        stopping.set()
