"""Finished runs on disk, one JSON file each. docs/studies.md describes the format."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import ketfit
from ketfit.evaluation.scores import Score
from ketfit.files.output import write_atomically
from ketfit.studies.specification.settings import serialize_value
from ketfit.studies.specification.study import Study
from ketfit.studies.tasks.base import Data
from ketfit.studies.tasks.registry import RESERVOIR_TASKS

type Record = dict[str, Any]

FORMAT = "ketfit-run"
VERSION = 2

_HASHED_KEYS = ("ketfit", "task", "model", "data", "setting", "rival", "seed")
# The fields of a score that version 2 added, with the values that version 1 implies.
_VERDICT_FIELDS = {"ideal": False, "ablation": None, "unused": False, "overlap": 1.0}
_HASH_LENGTH = 32
_FILE_PATTERN = "[0-9a-f]" * _HASH_LENGTH + ".json"


def build_run_specs(study: Study) -> list[Record]:
    """Return for each run the part of its record that determines its result."""
    shared_fields = {
        "format": FORMAT,
        "version": VERSION,
        "ketfit": ketfit.__version__,
        "task": study.task_name,
        "model": study.model,
        "data": _identify_data(study.data),
        "metric": study.task.metric,
    }
    return [shared_fields | vars(run) for run in study.runs]


def _identify_data(data: Data) -> str | None:
    """Return the generator's name, or a hash if there are arrays, baselines or seasons."""
    is_named = data.X is None and not data.baselines and data.season is None
    return data.generator if is_named else joblib.hash(tuple(data))


def hash_run(record: Record) -> str:
    identity = serialize_value([record[key] for key in _HASHED_KEYS])
    return hashlib.sha256(identity.encode()).hexdigest()[:_HASH_LENGTH]


def encode_score(score: Score) -> Record:
    return {
        "model": score.model,
        "quantum": score.quantum,
        "value": _encode_number(score.value),
        "details": {name: _encode_number(value) for name, value in score.details.items()},
        "parts": None if score.parts is None else list(map(_encode_number, score.parts)),
        **{name: _encode_number(getattr(score, name)) for name in _VERDICT_FIELDS},
    }


def decode_score(row: Record) -> Score:
    details = {
        name: float(value) if value in ("inf", "-inf", "nan") else value
        for name, value in row["details"].items()
    }
    parts = None if row["parts"] is None else np.array(list(map(float, row["parts"])))
    fields = {name: row[name] for name in _VERDICT_FIELDS}
    return Score(row["model"], row["quantum"], float(row["value"]), parts, details, **fields)


def _encode_number(value: object) -> object:
    """Convert a NumPy scalar to Python's, and a non-finite float to a string."""
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def write_record(directory: Path, record: Record) -> None:
    with write_atomically(directory / f"{hash_run(record)}.json") as temporary_path:
        temporary_path.write_text(json.dumps(record, allow_nan=False) + "\n", "utf-8")


def find_finished_record(directory: Path, run_spec: Record) -> Record | None:
    """Return the stored result of this run, or None if there is none or it failed."""
    record = _read_record(directory / f"{hash_run(run_spec)}.json")
    return record if record and record["error"] is None else None


def read_records(directory: Path) -> list[Record]:
    if not directory.is_dir():
        raise ValueError(
            f"{directory} is not a directory. Give a study's store, such as study.runs."
        )
    return list(filter(None, map(_read_record, sorted(directory.glob(_FILE_PATTERN)))))


def _read_record(path: Path) -> Record | None:
    try:
        record: Record = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:  # a power failure can leave a file empty
        return None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{path} is not a run of ketfit. Move it out of the directory.")
    if record["version"] > VERSION:
        raise ValueError(
            f"{path} is in format version {record['version']}, and this ketfit reads up to "
            f"{VERSION}. Upgrade ketfit."
        )
    return _migrate_version_1(record) if record["version"] == 1 else record


def _migrate_version_1(record: Record) -> Record:
    scores = [row | {"parts": None} | _VERDICT_FIELDS for row in record["scores"]]
    setting = dict(record["setting"])
    if record["task"] in RESERVOIR_TASKS:  # state the defaults of that time, where they mattered
        if any(setting.get(name) for name in ("dephasing", "damping", "depolarising")):
            setting["noise_model"] = "layer"
        if setting.get("encoding") == "field":
            setting["drive_bias"] = 0.0
    return record | {"version": 2, "setting": setting, "scores": scores, "criteria": {}}
