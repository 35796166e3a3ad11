"""The `llm` section: an OpenAI-compatible endpoint that labels rows."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from finetide.config.keys import Section

KEY_VARIABLE = "FINETIDE_LLM_KEY"


class LlmConfig(Section):
    url: str
    """The endpoint, such as `http://localhost:8080/v1`. Its key is in FINETIDE_LLM_KEY."""
    model: str = Field(min_length=1)
    """The model's name at that endpoint."""
    instructions: str = ""
    """What the LLM should know beyond the classes, such as the question that they answer."""
    max_rows: int = Field(default=2000, ge=0)
    """How many rows one run may ask about."""
    answers_unsure: bool = False
    """Whether `predict` and the server pass it the rows that are not confident."""
    audit_share: float = Field(default=0.02, ge=0, le=1)
    """The share of the confident rows that it is asked about as well."""
    concurrency: int = Field(default=4, ge=1, le=256)
    """How many requests it is sent at once."""
    requests_per_minute: float | None = Field(default=None, gt=0)
    """The most that one process sends. By default, only the endpoint's refusals slow it down."""
    max_tokens: int = Field(default=64, ge=1)
    """The longest reply. A model that thinks before it answers needs many more."""
    timeout_seconds: float = Field(default=60, gt=0)
    """How long a run waits for a reply before it asks again."""
    wait_seconds: float = Field(default=10, gt=0)
    """How long `predict` and the server wait for it before they give the model's answer."""

    @model_validator(mode="after")  # a field's own error would repeat a URL that holds a key
    def _check_url(self) -> Self:
        parts = urlsplit(self.url)
        has_address = parts.hostname and parts.port != 0  # a port that is no number raises
        if parts.scheme not in ("http", "https") or not has_address:
            raise ValueError("give url as a whole address, such as http://localhost:8080/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError(f"give url with no login or query, and put the key in {KEY_VARIABLE}")
        return self
