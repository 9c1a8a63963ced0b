"""The errors that users see. Each message says what is wrong and what to do next."""


class EngraftError(Exception):
    """Something went wrong that the user can put right."""


class InputError(EngraftError):
    """A file or an argument is missing, damaged or does not fit. The command line exits with 2."""


class EngineError(EngraftError):
    """The engine could not be built or could not do what was asked. The command line exits with 1."""
