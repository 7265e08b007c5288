"""``QuantumLayer``, or without PyTorch a class whose constructor says how to install it.

Introspection, such as ``hasattr`` and ``help``, therefore works without PyTorch.
"""

from ketfit._core.optional_dependencies import MissingExtraError

try:
    from ketfit.neuron.estimators.torch_layer import QuantumLayer as QuantumLayer
except MissingExtraError as error:
    _INSTALL_MESSAGE = str(error)

    class QuantumLayer:  # type: ignore[no-redef]
        """A PyTorch module of quantum neurons. It requires the extra ``torch``."""

        def __init__(self, *args: object, **kwargs: object) -> None:
            raise MissingExtraError(_INSTALL_MESSAGE)
