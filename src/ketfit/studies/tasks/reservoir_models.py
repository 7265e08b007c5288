"""The quantum reservoirs that a study can use, and their parameters as a study spells them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ketfit._core.errors import ParameterError
from ketfit._core.validation import check_boolean
from ketfit.hardware.noise import DeviceNoise
from ketfit.reservoir import CircuitReservoir, QuantumReservoir
from ketfit.reservoir.comparison import QUANTUM
from ketfit.reservoir.core.training.optimizer import TrainingSettings
from ketfit.reservoir.estimators.forecaster_engine import create_default_reservoir
from ketfit.reservoir.estimators.trainable import TrainableReservoir
from ketfit.studies.tasks.base import Parameters, Setting, collect_parameters

# No TOML value can express these. ``noise`` is given by its fields.
_EXCLUDED_PARAMETERS = ("circuit", "input_name", "weights", "noise")


@dataclass(frozen=True)
class ReservoirModel:
    name: str  # in the tables
    reservoir_class: type[TrainableReservoir]
    create_for_forecast: Callable[[], TrainableReservoir]

    def get_parameters(self, exclude: Sequence[str]) -> Parameters:
        parameters = collect_parameters(
            self.reservoir_class, exclude=[*_EXCLUDED_PARAMETERS, *exclude]
        )
        if self.reservoir_class is not CircuitReservoir:
            return parameters
        return {**parameters, **_collect_group("noise", DeviceNoise, exclude=["backend_name"])}


# By the study's ``model``. The default is stored as None.
MODELS = {
    None: ReservoirModel(QUANTUM, QuantumReservoir, create_default_reservoir),
    "circuit": ReservoirModel("circuit reservoir", CircuitReservoir, CircuitReservoir),
}


def get_training_parameters() -> Parameters:
    switch = inspect.Parameter("train", inspect.Parameter.KEYWORD_ONLY, default=False)
    return {"train": switch, **_collect_group("training", TrainingSettings)}


def extract_training(parameters: dict[str, Any]) -> TrainingSettings | None:
    """Remove the training's entries from ``parameters``. None means no training."""
    options = _extract_group("training", parameters)
    settings = TrainingSettings(**options)
    if options and "train" not in parameters:
        raise ParameterError(
            "The training table has no effect without train. Add train = true under [fixed].",
            *options,
        )
    return settings if check_boolean("train", parameters.pop("train", False)) else None


def apply_setting(reservoir: TrainableReservoir, setting: Setting) -> TrainableReservoir:
    parameters = dict(setting)
    if noise_fields := _extract_group("noise", parameters):
        parameters["noise"] = DeviceNoise(**noise_fields)
    return reservoir.set_params(**parameters)  # type: ignore[no-any-return]


def _collect_group(group: str, source: type, exclude: Sequence[str] = ()) -> Parameters:
    parameters = collect_parameters(source, exclude=exclude)
    return {f"{group}.{name}": parameter for name, parameter in parameters.items()}


def _extract_group(group: str, parameters: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in parameters if name.startswith(f"{group}.")]
    return {name.partition(".")[2]: parameters.pop(name) for name in names}
