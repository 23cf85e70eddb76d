"""The API's error answers."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from labnow.live.auth import TOO_LARGE
from pipeline.errors import InputError, ServiceError, describe_error

ERROR_DESCRIPTIONS = {
    "400": "The body cannot be parsed.",
    "401": "The token is missing or wrong.",
    "403": "The user's role is too low, or the request comes from a page of another origin.",
    "404": "There is no such sensor or item.",
    "413": TOO_LARGE,
    "422": "The request is refused, and nothing was changed.",
    "503": "The sensor has no live version, or storage fails. Nothing was acknowledged.",
}


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def handle_input_error(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, 422)

    @app.exception_handler(RequestValidationError)
    async def handle_malformed_body(request: Request, error: RequestValidationError) -> JSONResponse:
        failure = error.errors()[0]
        location = ", ".join(f"item {step + 1}" if isinstance(step, int) else step for step in failure["loc"])
        problem = (
            f"{location}: {failure['msg']}." if failure["type"] != "json_invalid" else "The body is not valid JSON."
        )
        return await handle_input_error(
            request, InputError(f"{problem} See /docs for the shape, and send it as application/json.")
        )

    @app.exception_handler(ServiceError)
    @app.exception_handler(OSError)
    async def handle_storage_error(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": f"{describe_error(error)} Nothing was acknowledged; send it again later."}, 503)
