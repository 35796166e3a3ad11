"""Prefect's API for the length of one run, on a socket that the parent has opened.

Prefect's own temporary server outlives a killed run, and dies of Ctrl-C before the run can say
that it stopped. This file is run by its path, so that it imports nothing of finetide.
"""

import socket
import sys

if __name__ == "__main__":
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(
        create_app(ephemeral=True, final=True), log_level="error", lifespan="on"
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
