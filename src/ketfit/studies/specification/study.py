"""A study's specification, and the runs that it expands to."""

import math
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ketfit._core.validation import check_choice, check_integer
from ketfit.evaluation.baselines import UserBaselines
from ketfit.studies.specification.data import read_data
from ketfit.studies.specification.settings import (
    Range,
    check_table,
    create_named_rng,
    expand_settings,
    parse_list,
    parse_search_space,
    parse_value,
    sample_baseline_settings,
    serialize_value,
)
from ketfit.studies.tasks.base import Data, Parameters, Run, Setting, Task
from ketfit.studies.tasks.registry import (
    RESERVOIR_MODELS,
    RESERVOIR_TASKS,
    SUPERVISED_MODELS,
    SUPERVISED_TASKS,
    TASKS,
    create_task,
)
lazy from ketfit.files.tables.text import read_text

MAX_RUNS = 100_000
_DEFAULT_SEED_COUNT = 5
_TOP_LEVEL_KEYS = ("task", "model", "seeds", "draws")
_TABLE_KEYS = ("data", "fixed", "grid", "random", "rival")
_PARSERS = {"fixed": parse_value, "grid": parse_list, "random": parse_search_space}


@dataclass(frozen=True)
class Study:
    """A task with its data, settings and seeds, as ``read_study`` returns it."""

    task_name: str
    model: str | None
    data: Data
    settings: Sequence[Setting]
    rivals: Sequence[Setting]  # the baseline's parameters, one entry per setting
    seeds: Sequence[int]
    tables: Mapping[str, str]  # the name of the table in which each parameter was given
    ranges: Sequence[str]  # the parameters that were sampled from a range
    rival_keys: Sequence[str]  # the parameters under [rival]
    path: Path | None = None
    data_file: Path | None = None
    notes: Sequence[str] = ()

    @property
    def task(self) -> Task:
        return create_task(self.task_name, self.model)

    @property
    def swept(self) -> list[str]:
        return [name for name, table in self.tables.items() if table != "fixed"]

    @property
    def runs(self) -> list[Run]:
        return [
            Run(setting, baseline_setting, seed)
            for setting, baseline_setting in zip(self.settings, self.rivals, strict=True)
            for seed in self.seeds
        ]


def read_study(
    source: str | os.PathLike[str] | Mapping[str, Any],
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    baselines: UserBaselines = (),
    random_state: int = 0,
) -> Study:
    """Read a TOML file, or a dictionary with the same keys, and its data. See :func:`sweep`."""
    seed = check_integer("random_state", random_state, minimum=0)
    arrays = Data(X, y, baselines=baselines)
    if isinstance(source, Mapping):
        return _build_study(source, None, arrays, seed)
    path = Path(source)
    text = read_text(path)
    try:
        return _build_study(tomllib.loads(text), path if path.is_file() else None, arrays, seed)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f'{path} is not valid TOML: {error}. A string needs straight quotes, as in "none", '
            "and a path needs / instead of a backslash."
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _build_study(document: Mapping[str, Any], path: Path | None, arrays: Data, seed: int) -> Study:
    check_table("", document, (*_TOP_LEVEL_KEYS, *_TABLE_KEYS))
    task_name = check_choice("task", document.get("task"), TASKS)
    model = _parse_model(document, task_name)
    task = create_task(task_name, model)
    tables = _parse_parameter_tables(document, task.get_parameters())
    if bool(tables["random"]) != ("draws" in document):
        raise ValueError("draws, the number of random settings, and [random] require each other.")
    n_samples = check_integer("draws", document.get("draws", 1), maximum=MAX_RUNS)
    seeds = _parse_seeds(document.get("seeds", _DEFAULT_SEED_COUNT), seed)
    n_runs = math.prod(map(len, tables["grid"].values())) * n_samples * len(seeds)
    if n_runs > MAX_RUNS:
        raise ValueError(
            f"grid, draws and seeds make {n_runs:,} runs, and the limit is {MAX_RUNS:,}. "
            "Use fewer, or move parameters from [grid] to [random]."
        )
    settings = expand_settings(tables["fixed"], tables["grid"], tables["random"], n_samples, seed)
    baseline_settings = _build_baseline_settings(document, task, settings, seed)
    directory = path.parent if path else Path()
    data, data_file, notes = read_data(task, document.get("data", {}), directory, arrays)
    return Study(
        task_name,
        model,
        data._replace(baselines=arrays.baselines),
        settings,
        baseline_settings,
        seeds,
        tables={name: table for table, entries in tables.items() for name in entries},
        ranges=[name for name, space in tables["random"].items() if isinstance(space, Range)],
        rival_keys=list(document.get("rival", {})),
        path=path,
        data_file=data_file,
        notes=notes,
    )


def _parse_model(document: Mapping[str, Any], task_name: str) -> str | None:
    if task_name in SUPERVISED_TASKS:
        return check_choice("model", document.get("model", SUPERVISED_MODELS[0]), SUPERVISED_MODELS)
    if document.get("model") is None:
        return None
    if task_name not in RESERVOIR_TASKS:
        tasks = ", ".join([*RESERVOIR_TASKS, *SUPERVISED_TASKS])
        raise ValueError(f"model is for the tasks {tasks}, got task={task_name!r}.")
    model = check_choice("model", document["model"], RESERVOIR_MODELS)
    return None if model == RESERVOIR_MODELS[0] else model  # both spellings share stored runs


def _parse_parameter_tables(
    document: Mapping[str, Any], parameters: Parameters
) -> dict[str, dict[str, Any]]:
    """Return the parsed entries of [fixed], [grid] and [random], by table name."""
    tables: dict[str, dict[str, Any]] = {table: {} for table in _PARSERS}
    table_by_parameter: dict[str, str] = {}
    for table, parse_entry in _PARSERS.items():
        for name, value in _get_parameter_table(document, table, parameters).items():
            if (first_table := table_by_parameter.setdefault(name, table)) != table:
                raise ValueError(f"{table}.{name} is also under [{first_table}]. Give it once.")
            tables[table][name] = parse_entry(f"{table}.{name}", value, parameters[name])
    return tables


def _get_parameter_table(
    document: Mapping[str, Any], name: str, valid_keys: Collection[str]
) -> Mapping[str, Any]:
    table = document.get(name, {})
    if isinstance(table, Mapping) and (misplaced_keys := set(_TOP_LEVEL_KEYS) & set(table)):
        raise ValueError(
            f"{name}.{min(misplaced_keys)} belongs at the top of the study, above any [table]."
        )
    if isinstance(table, Mapping):
        table = _flatten_groups(name, table, valid_keys)
    return check_table(name, table, valid_keys)


def _flatten_groups(
    path: str, table: Mapping[str, Any], valid_keys: Collection[str]
) -> dict[str, Any]:
    """Replace each nested table of parameters, such as ``noise``, by keys such as ``noise.t1``."""
    entries: dict[str, Any] = {}
    for key, value in table.items():
        prefix = f"{key}."
        if fields := [name.removeprefix(prefix) for name in valid_keys if name.startswith(prefix)]:
            group = check_table(f"{path}.{key}", value, fields)
            entries |= {prefix + field: item for field, item in group.items()}
        else:
            entries[key] = value
    return entries


def _build_baseline_settings(
    document: Mapping[str, Any], task: Task, settings: Sequence[Setting], seed: int
) -> list[Setting]:
    rngs = [create_named_rng(seed, serialize_value(setting)) for setting in settings]
    if "rival" not in document:
        return task.sample_baseline_settings(settings, rngs)
    parameters = task.get_baseline_parameters()
    if not parameters:
        raise ValueError(
            f"rival is for reservoirs. The task {document['task']} tunes its own baselines."
        )
    table = _get_parameter_table(document, "rival", parameters)
    return sample_baseline_settings(table, parameters, rngs)


def _parse_seeds(value: object, study_seed: int) -> list[int]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        count = check_integer("seeds, unless it is a list,", value, maximum=MAX_RUNS)
        return list(range(count * study_seed, count * (study_seed + 1)))
    seeds = [check_integer("Each of seeds", item, minimum=0) for item in value]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must list one or more different seeds, got {value!r}.")
    return seeds
