"""How another system fails."""

from heterocell.schemas.problems import RefusalError

_REMEDIES = {
    401: " Have the admin renew the connection's secret.",
    403: " Give the connection's key access there.",
    404: " Check the id or name, and the connection's address.",
}


class RemoteError(RefusalError):
    """Its message holds no secret. A `passing` fault is tried again, after `pause` seconds."""

    status = 502

    def __init__(self, message: str, passing: bool = False, pause: float = 0) -> None:
        super().__init__(message)
        self.passing, self.pause = passing, pause

    @classmethod
    def answered(
        cls, system: str, code: int, retry_after: str | None, said: str = ""
    ) -> "RemoteError":
        remedy = " Redirects are not followed." if code < 400 else _REMEDIES.get(code, "")
        pause = float(retry_after) if retry_after and retry_after.isdecimal() else 0
        message = f"{system} answered {code}{f': {said[:300]}' if said else ''}.{remedy}"
        return cls(message, code in (408, 429) or code >= 500, pause)

    @classmethod
    def silent(cls, system: str, error: Exception) -> "RemoteError":
        return cls(f"{system} cannot be reached ({type(error).__name__}).", passing=True)
