"""The package's exception."""

BAD_INPUT = 2


class Error(Exception):
    """A command failed. `exit_code` is the program's: 1 for a failure, 2 for bad input, 3 for a lack of room."""

    def __init__(self, message: str, exit_code: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.message = message
        self.exit_code = exit_code
