"""The questions that we ask a running vLLM."""

import string
import time
from typing import Any

from vlaunch._attempt.endpoint import Endpoint
from vlaunch._attempt.hangs import Canary, Vitals, parse_vitals
from vlaunch._attempt.http import Answer, NoAnswer, Response, is_ok, request
from vlaunch._types.events import CanaryAnswered, Emit

_PROBE_TIMEOUT = 8.0
_METRICS_TIMEOUT = 15.0
_GENERATION_TIMEOUT = 120.0
_LONGEST_REASON = 300
_PROMPT = "The capital of France is"
_COMPLETION = ("/v1/completions", {"prompt": "Hi", "max_tokens": 1, "temperature": 0})
_CHAT = ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "temperature": 0})
# In order of preference; a server has the routes of what its model can do.
_CANARIES: tuple[tuple[str, dict[str, Any]], ...] = (
    _COMPLETION,
    _CHAT,
    ("/v1/embeddings", {"input": "Hi"}),
    ("/pooling", {"input": "Hi"}),
    ("/v1/score", {"text_1": "Hi", "text_2": "Hi"}),
)

# A login, a missing route or a full queue says nothing about the request itself.
_REFUSALS = (400, 422, 500, 501)


def is_degenerate(text: str) -> bool:
    """What broken kernels produce: one token over and over (often `!`), nothing at all, or undecodable bytes."""
    squeezed = "".join(text.split())
    looping = any(len(squeezed) >= 8 * size and not squeezed.replace(squeezed[:size], "") for size in range(1, 17))
    return not squeezed or looping or squeezed.count("\ufffd") > len(squeezed) / 4


def _lacks_the_route(answer: Response) -> bool:
    """An older vLLM has every route, and where its model cannot serve one, sends the error with status 200."""
    is_error = answer.field("error") or answer.field("object") == "error"
    return answer.status in (404, 405) or (answer.status == 200 and bool(is_error))


def _told(path: str, answer: Response) -> str:
    reason = str(answer.field("error", "message") or answer.field("message") or "no reason is given")
    if len(reason) > _LONGEST_REASON:
        # Without the word that is cut, since part of a secret would no longer be recognised.
        reason = reason[:_LONGEST_REASON].rstrip(string.ascii_letters + string.digits + string.punctuation) + "..."
    return f"{path} answers {answer.status}: {' '.join(reason.split())}"


class Probes:
    def __init__(self, endpoint: Endpoint, emit: Emit) -> None:
        self.endpoint, self._emit = endpoint, emit
        self.max_length: int | None = None
        self.last_error = ""
        self._model: object = None
        self._canaries = list(_CANARIES)
        self._rest_routes = {"/is_sleeping": "is_sleeping", "/is_paused": "is_paused"}

    async def health(self) -> Answer:
        return await request(self.endpoint, "/health", _PROBE_TIMEOUT)

    async def identify(self) -> None:
        answer = await request(self.endpoint, "/v1/models", _PROBE_TIMEOUT)
        if isinstance(answer, Response):
            self._model = answer.field("data", 0, "id")
            length = answer.field("data", 0, "max_model_len")
            self.max_length = length if isinstance(length, int) else None

    async def vitals(self, timeout: float = _METRICS_TIMEOUT) -> Vitals | None:
        """None when no counters can be read."""
        answer = await request(self.endpoint, "/metrics", timeout)
        return vitals if isinstance(answer, Response) and (vitals := parse_vitals(answer.body)).counters else None

    async def resting(self, timeout: float) -> Canary | None:
        """What a canary would come to, if the engine rests or does not answer; None if one may be sent."""
        for path, field in list(self._rest_routes.items()):
            answer = await request(self.endpoint, path, timeout)
            if isinstance(answer, NoAnswer):
                if answer is not NoAnswer.BROKEN:
                    return Canary.UNANSWERED
            elif answer.status == 404:
                self._rest_routes.pop(path, None)
            elif answer.field(field) is True:
                return Canary.RESTING
        return None

    async def canary(self, timeout: float, rank: int | None = None) -> Canary:
        """Have the engine, or that data-parallel rank's, do one small piece of real work."""
        aim = [] if rank is None else [("x-data-parallel-rank", str(rank))]
        errors, sent = [], time.monotonic()
        for route in list(self._canaries):
            path, payload = route
            answer = await request(self.endpoint, path, timeout, self._addressed(payload), aim)
            if isinstance(answer, NoAnswer):
                if answer is not NoAnswer.BROKEN:
                    return Canary.UNANSWERED
            elif _lacks_the_route(answer):
                self._canaries = [other for other in self._canaries if other is not route]
            elif answer.status == 200:
                self._canaries.sort(key=lambda other: other is not route)
                self._emit(CanaryAnswered(time.monotonic() - sent))
                return Canary.PASSED
            elif answer.status == 500:
                errors.append(_told(path, answer))
        if not errors:
            return await self._ask_engine_loop(timeout)
        self.last_error = errors[0]
        return Canary.FAILED

    async def _ask_engine_loop(self, timeout: float) -> Canary:
        """The last resort, from vLLM 0.35: its 200 may only mean "busy", and some workers always fail its probe."""
        answer = await request(self.endpoint, f"/health_generate?timeout_s={min(timeout, 3600):g}", timeout)
        reason = answer.field("reason") if isinstance(answer, Response) else None
        if answer is NoAnswer.TIMED_OUT or reason in ("engine_dead", "probe_timeout"):
            return Canary.UNANSWERED
        if reason == "sleeping":
            return Canary.RESTING
        return Canary.LOOP_TURNS if is_ok(answer) or reason == "probe_failed" else Canary.TURNED_AWAY

    async def chat_refusal(self) -> str | None:
        """Why a server that completes refuses a chat. A refusal comes at once, so a slow answer is none."""
        if self._canaries[:1] != [_COMPLETION]:
            return None
        path, payload = _CHAT
        answer = await request(self.endpoint, path, _PROBE_TIMEOUT, self._addressed(payload))
        if not isinstance(answer, Response) or answer.status not in _REFUSALS:
            return None
        return _told(path, answer)

    async def degenerate_sample(self) -> str | None:
        """Nonsense that the model generated, if that is all it generates. A model that cannot generate passes."""
        # Some chat models ramble without their template, so a bad completion gets a second chance as a chat.
        completion = await self._generate("/v1/completions", {"prompt": _PROMPT}, "text")
        if completion is None or not is_degenerate(completion):
            return None
        messages = {"messages": [{"role": "user", "content": "Name three colours."}]}
        chat = await self._generate("/v1/chat/completions", messages, "message")
        return completion if chat is None or is_degenerate(chat) else None

    async def _generate(self, path: str, payload: dict[str, Any], field: str) -> str | None:
        payload = self._addressed({**payload, "max_tokens": 16, "temperature": 0})
        answer = await request(self.endpoint, path, _GENERATION_TIMEOUT, payload)
        if not isinstance(answer, Response) or not is_ok(answer):
            return None
        value = answer.field("choices", 0, field)
        if isinstance(value, dict):
            value = "".join(str(value.get(part) or "") for part in ("reasoning", "reasoning_content", "content"))
        # A model that ends its answer at once has said nothing to judge.
        ended_at_once = answer.field("choices", 0, "finish_reason") == "stop" and not str(value).strip()
        return value if isinstance(value, str) and not ended_at_once else None

    def _addressed(self, payload: dict[str, Any]) -> dict[str, Any]:
        return {**payload, "model": self._model} if self._model else payload
