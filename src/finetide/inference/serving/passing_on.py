"""The server's side of `llm.answers_unsure`: waiting for the LLM, and saying how that goes."""

import asyncio
import logging
import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from finetide.data.beside import Cells
from finetide.data.texts import Texts
from finetide.inference.predicting import Answer
from finetide.inference.unsure import NO_CONFIDENCE, OUTCOMES, LlmFallback, can_pass_on
from finetide.llm.traffic import NOT_LEARNED
from finetide.spec import Spec

log = logging.getLogger(__name__)


async def with_llms_answers(
    fallback: LlmFallback, answers: list[Answer], texts: Texts, cells: Cells, spec: Spec
) -> list[Answer]:
    """The wait takes no thread and no place in the model's queue, so it holds up no one else."""
    seconds = fallback.settings.wait_seconds
    latest_start = time.monotonic() + seconds
    passed = await asyncio.to_thread(fallback.begin, answers, texts, cells, spec, latest_start)
    waiting = [asyncio.wrap_future(future) for future in passed.unsure.values()]
    try:
        if waiting:
            await asyncio.wait(waiting, timeout=seconds)
    finally:
        for future in waiting:
            future.cancel()  # a request that is under way goes on, and its reply is kept
    return fallback.finish(passed)


def announce(fallback: LlmFallback, spec: Spec) -> None:
    if not can_pass_on(spec):
        log.warning("%s", NO_CONFIDENCE)
        return
    log.info("The rows that are not confident go to the LLM at %s.", fallback.settings.url)
    if fallback.log_folder:
        log.info("A run whose serve.log is %s learns from its answers.", fallback.log_folder)
    else:
        log.warning("%s", NOT_LEARNED)


def llm_problem(fallback: LlmFallback, spec: Spec) -> str | None:
    """For /health, which needs no token, so it has none of the endpoint's own words."""
    if not can_pass_on(spec):
        return NO_CONFIDENCE
    if fallback.llm.problem:
        return "The LLM's last request failed. The server's log says why."
    return fallback.llm.log_problem


class LlmMetrics(Collector):
    def __init__(self, fallback: LlmFallback) -> None:
        self._fallback = fallback

    def collect(self) -> Iterator[CounterMetricFamily]:
        rows = CounterMetricFamily("finetide_llm_rows", "Rows for the LLM.", labels=["outcome"])
        for outcome in OUTCOMES:
            rows.add_metric([outcome], self._fallback.outcomes[outcome])
        yield rows

        usage = self._fallback.llm.labeller.usage
        tokens = CounterMetricFamily("finetide_llm_tokens", "Tokens paid for.", labels=["kind"])
        tokens.add_metric(["input"], usage.input_tokens)
        tokens.add_metric(["output"], usage.output_tokens)
        yield tokens
