"""The tasks by name. Imports are lazy, so that a worker loads one family only."""

from collections.abc import Callable

from ketfit.studies.tasks.base import Task
lazy from ketfit.studies.tasks import families, forecast, reservoirs

# Each factory takes the study's ``model``, which is None for the default reservoir.
TASKS: dict[str, Callable[[str | None], Task]] = {
    "narma": lambda model: reservoirs.NarmaTask(model),
    "memory": lambda model: reservoirs.MemoryTask(model),
    "parity": lambda model: reservoirs.ParityTask(model),
    "capacity": lambda model: reservoirs.TotalCapacityTask(model),
    "forecast": lambda model: forecast.ForecastTask(model),
    "distribution": lambda _: families.DistributionTask(),
    "sequences": lambda _: families.SequenceTask(),
    "regress": lambda model: families.SupervisedTask("regression", model),
    "classify": lambda model: families.SupervisedTask("classification", model),
}
SUPERVISED_TASKS = ("regress", "classify")
RESERVOIR_TASKS = ("narma", "memory", "parity", "capacity", "forecast")
# The first of each is the default.
RESERVOIR_MODELS = ("hamiltonian", "circuit")
SUPERVISED_MODELS = ("sampling", "neuron")


def create_task(name: str, model: str | None) -> Task:
    return TASKS[name](model)
