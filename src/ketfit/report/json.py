"""Results as one strict JSON object."""

import json
import math
from collections.abc import Mapping


def to_json(result: Mapping[str, object]) -> str:
    """Serialize ``result``. Arrays become lists, and NaN and infinity become null."""
    return json.dumps(_convert_to_builtin(result), indent=2, allow_nan=False)


def _convert_to_builtin(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_builtin(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
