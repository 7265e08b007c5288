"""Exceptions whose attributes callers inspect, so that no code has to parse a message."""


class ParameterError(ValueError):
    """An invalid parameter value, or an invalid combination of values.

    Attributes
    ----------
    parameters : tuple of str
        The names of the parameters at fault.
    """

    def __init__(self, message: str, *parameters: str) -> None:
        super().__init__(message)
        self.parameters = parameters


class ParameterConflictError(ParameterError):
    """An invalid value of one parameter, which other values of the others could make valid."""


class NoCircuitError(ValueError):
    """A model has no quantum circuit to export."""
