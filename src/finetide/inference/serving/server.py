"""`finetide serve`: the app on a socket, with the follower beside it."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from finetide.config import Config
from finetide.errors import UserError
from finetide.system.sockets import TOKEN_VARIABLE, address_of, is_loopback, listening

if TYPE_CHECKING:
    from finetide.inference.serving.follower import Served

# Longer than a load balancer's, which would otherwise send on a connection that is being closed.
KEEP_ALIVE_SECONDS = 75


def required_token(host: str, risk: str = "use the model") -> str | None:
    """The token of the environment, without which only loopback may be listened on."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not token and not is_loopback(host):
        raise UserError(
            f"Listening on {host} lets others {risk}, so it needs a token. Set "
            f"{TOKEN_VARIABLE} to a long secret, which clients send as `Authorization: Bearer`."
        )
    return token


def serve(model: str, config: Config, on_ready: Callable[["Served", str], None]) -> None:
    """Serve until the process is interrupted, and then answer the requests already taken."""
    assert config.serve
    host = config.serve.host
    port = config.serve.port
    # A missing token or a port in use is told before the slow imports and the loading.
    token = required_token(host)
    listening(host, port, "the model").close()

    import uvicorn

    from finetide.data.batch.request_log import RequestLog
    from finetide.inference.serving.app import create_app
    from finetide.inference.serving.follower import Follower
    from finetide.inference.serving.passing_on import announce
    from finetide.inference.unsure import LlmFallback
    from finetide.registry.versions import Registry

    follower = Follower(
        Registry(),
        model,
        device=config.train.device,
        trust_remote_code=config.model.trust_remote_code,
        quote_rows=config.serve.quote_rows,
        revision=config.model.revision,
    )
    request_log = RequestLog(Path(config.serve.log).expanduser()) if config.serve.log else None
    fallback = LlmFallback.of(config, is_server=True)
    if fallback:
        announce(fallback, follower.served.classifier.spec)
    options = uvicorn.Config(
        create_app(follower, token, request_log, fallback),
        log_level="warning",
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )

    stopping = threading.Event()
    threading.Thread(target=follower.follow, args=[stopping], daemon=True).start()
    try:
        with listening(host, port, "the model") as listener:
            on_ready(follower.served, address_of(host, port))
            uvicorn.Server(options).run([listener])
    finally:
        stopping.set()
        if fallback:
            fallback.llm.close()
