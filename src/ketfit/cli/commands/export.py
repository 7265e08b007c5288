"""``ketfit export``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
lazy from qiskit import QuantumCircuit
lazy from qiskit.qpy import dump

from ketfit.cli import options
from ketfit.cli.file_options import add_file_options
from ketfit.cli.runtime import guard_command
from ketfit.files.output import check_outputs, write_atomically
from ketfit.files.tables.file_format import FileFormat
from ketfit.report.json import to_json
lazy from ketfit._core.estimator import CircuitExport, ExportOption, ExportRequest
lazy from ketfit.cli.prediction import read_model_inputs
lazy from ketfit.files.models.archive import SavedModel, load_with_context
lazy from ketfit.hardware import Cost, cost, to_qasm
lazy from ketfit.report.terminal import print_line

# The oldest format that Qiskit 2 writes. Its default is the newest, which older releases reject.
_QPY_VERSION = 13
_MAX_LISTED_FILES = 6
_JSON_FIELDS = ("qubits", "two_qubit_gates", "depth", "circuits")


@add_file_options
def run_export(
    model: Annotated[Path, typer.Argument(help="A file written by --save or ketfit.save.")],
    file: Annotated[
        Path | None,
        typer.Argument(help="Inputs for a network or reservoir. The circuits read its last row."),
    ] = None,
    qasm: Annotated[Path | None, typer.Option(help="Write OpenQASM 3.")] = None,
    stdgates: Annotated[
        bool,
        typer.Option(
            "--stdgates",
            help="Include stdgates.inc in OpenQASM 3, which Cirq needs and PennyLane rejects.",
        ),
    ] = False,
    qasm2: Annotated[Path | None, typer.Option("--qasm2", help="Write OpenQASM 2.")] = None,
    qpy: Annotated[Path | None, typer.Option(help="Write every circuit to one QPY file.")] = None,
    draw: Annotated[Path | None, typer.Option(help="Write a drawing, as text.")] = None,
    measure: Annotated[bool, typer.Option(help="Include the measurements.")] = True,
    steps: Annotated[
        int | None,
        typer.Option(
            "--steps",
            "--window",
            min=1,
            help="Symbols that a Markov model emits, a reservoir's window, or a feature map's "
            "Trotter steps.",
        ),
    ] = None,
    as_json: options.AsJson = False,
    *,
    file_format: FileFormat,
) -> None:
    """Write a saved model's circuits, and show what they cost.

    A model with several circuits gets one OpenQASM file for each, named after it.
    """
    with guard_command([model, file], [qasm, qasm2, qpy, draw]):
        export = _export_model(load_with_context(model), file, file_format, steps, measure)
        circuits = export.circuits
        qasm_files = [
            (path.with_stem(f"{path.stem}-{name}") if len(circuits) > 1 else path, circuit, version)
            for path, version in ((qasm, 3), (qasm2, 2))
            if path
            for name, circuit in circuits.items()
        ]
        paths = [*(path for path, _, _ in qasm_files), *filter(None, [qpy, draw])]
        check_outputs(paths, [model, file])
        for path, circuit, version in qasm_files:
            _write_text(path, to_qasm(circuit, version, stdgates=stdgates))
        if qpy:
            with write_atomically(qpy) as temporary_path, temporary_path.open("wb") as stream:
                named_circuits = [circuit.copy(name) for name, circuit in circuits.items()]
                dump(named_circuits, stream, version=_QPY_VERSION)
        if draw:
            _write_text(draw, _format_drawings(circuits))
        total = cost(list(circuits.values()))
        if as_json:
            sizes = {name: getattr(total, name) for name in _JSON_FIELDS}
            print(to_json(sizes | {"files": list(map(str, paths)), "notes": export.notes}))
        else:
            _print_summary(total, export.notes, paths)


def _export_model(
    saved: SavedModel, file: Path | None, file_format: FileFormat, steps: int | None, measure: bool
) -> CircuitExport:
    model = saved.model
    model._check_usable()
    class_name = type(model).__name__
    if file and ExportOption.INPUTS not in model.export_options:
        raise ValueError(f"A {class_name} has no circuit that takes a FILE. Omit it.")
    if steps and ExportOption.STEPS not in model.export_options:
        raise ValueError(
            f"--steps is for quantum Markov models and reservoirs, and this is a {class_name}."
        )
    if file is None:
        return model.export_circuits(ExportRequest(steps=steps, measure=measure))
    file_format = file_format.apply_defaults(saved.context.get("file_format", {}))
    table, inputs = read_model_inputs(saved, file, file_format)
    export = model.export_circuits(ExportRequest(inputs, steps, measure))
    return CircuitExport(export.circuits, [*table.notes, *export.notes])


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def _format_drawings(circuits: Mapping[str, QuantumCircuit]) -> str:
    return "\n".join(
        f"{name}\n{circuit.draw('text', fold=120)}\n" for name, circuit in circuits.items()
    )


def _print_summary(total: Cost, notes: Sequence[str], paths: Sequence[Path]) -> None:
    for note in notes:
        print_line(note)
    print_line(
        f"{total.circuits:,} circuit(s) of up to {total.qubits} qubits, "
        f"{total.two_qubit_gates:,} two-qubit gates and depth {total.depth:,}."
    )
    for path in paths[:_MAX_LISTED_FILES]:
        print_line(f"Wrote {path}")
    if len(paths) > _MAX_LISTED_FILES:
        print_line(f"and {len(paths) - _MAX_LISTED_FILES:,} more.")
    if not paths:
        print_line("To write them, add --qasm, --qasm2, --qpy or --draw.")
