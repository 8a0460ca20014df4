"""A request that is turned away, with its HTTP status."""

from starlette.responses import JSONResponse

from commonadk.errors import InvalidRequest


class Refused(InvalidRequest):
    def __init__(self, status: int, cause: str, retry_after: int | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self._retry_after = retry_after

    def response(self) -> JSONResponse:
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        headers |= {"Retry-After": str(self._retry_after)} if self._retry_after else {}
        return JSONResponse({"error": str(self).encode(errors="backslashreplace").decode()}, self.status, headers)
