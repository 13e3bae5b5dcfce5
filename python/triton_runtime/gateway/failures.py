"""Errors as OpenAI's clients expect them."""

from starlette.responses import JSONResponse

TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self, is_plain: bool = False) -> JSONResponse:
        headers = {"Retry-After": "1"} if self.status in (429, 503) else None
        return JSONResponse({"error": str(self)} if is_plain else self.body, self.status, headers)


class Recovering(ApiError):
    """The model has failed, or is absent only until it is loaded again."""

    def __init__(self, model: str, problem: str) -> None:
        super().__init__(503, f"{model} cannot answer now: {problem}. Try again soon.")


class Unreachable(ApiError):
    """Triton never got the request, so another may take it."""


def is_plain(route: str) -> bool:
    """Whether its errors are text, as KServe's and Hugging Face's are."""
    return route.startswith(("/v2", "/models/"))


def ended_early() -> ApiError:
    return ApiError(503, "Triton ended the request early. Try again.")


def too_many(cause: str) -> ApiError:
    return ApiError(429, f"{cause} Try again soon.", code="rate_limit_exceeded")


def too_late(model: str) -> ApiError:
    return ApiError(504, f"{model} has not answered within twice TRITON_HANG_TIMEOUT.")


def refuse(param: str, message: str) -> ApiError:
    return ApiError(400, f"{param}: {message}", param)
