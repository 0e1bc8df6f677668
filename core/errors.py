"""The errors that are shown to a user as they stand, with no traceback.

Code that handles one looks at its type and its fields, and never at its words.
"""


class GpufenceError(Exception):
    """`cause` is a clause with no full stop. `remedy` is one or more sentences, if there is any."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}" if self.remedy else self.cause


class UserError(GpufenceError):
    """A mistake in what was asked. Asking the same again will not help."""


class UnavailableError(GpufenceError):
    """Something that we depend on is absent, slow or failing. The same call may work later."""


class NewerFormatError(UserError):
    """A later release wrote it. Writing over it would lose what it holds."""
