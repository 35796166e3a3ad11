"""The `llm` section: an OpenAI-compatible endpoint that labels rows."""

from pydantic import Field

from finetide.config.keys import Section


class LlmConfig(Section):
    url: str
    """The endpoint, such as `http://localhost:8080/v1`. Its key is in FINETIDE_LLM_KEY."""
    model: str
    """The model's name at that endpoint."""
    max_rows: int = Field(default=2000, ge=0)
    """How many rows one run may ask about."""
    answers_unsure: bool = False
    """Whether `predict` and the server pass it the rows that are not confident."""
    audit_share: float = Field(default=0.02, ge=0, le=1)
    """The share of the confident rows that it is asked about as well."""
