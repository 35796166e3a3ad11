"""The token that a server asks for."""

import hmac
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer


def private(token: str | None) -> list[Any]:
    """The dependencies of a route that only its holders may use."""

    async def with_token(
        given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
    ) -> None:
        if not hmac.compare_digest(given.credentials.encode(), str(token).encode()):
            raise HTTPException(401, "The token is wrong.", {"WWW-Authenticate": "Bearer"})

    return [Depends(with_token)] if token else []
