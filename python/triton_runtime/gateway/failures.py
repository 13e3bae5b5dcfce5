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


def is_plain(route: str) -> bool:
    """Whether its errors are text, as KServe's and Hugging Face's are."""
    return route.startswith(("/v2", "/models/"))


def ended_early() -> ApiError:
    return ApiError(503, "Triton ended the request early. Try again.")


def refuse(param: str, message: str) -> ApiError:
    return ApiError(400, f"{param}: {message}", param)
