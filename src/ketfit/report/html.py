"""A command's result as one self-contained HTML report."""

import base64
import platform
import shlex
import tempfile
from collections.abc import Sequence
from html import escape
from importlib.metadata import version
from pathlib import Path

import ketfit
from ketfit._core.errors import NoCircuitError
from ketfit._core.estimator import Estimator, ExportRequest
from ketfit.report import Report, terminal
from ketfit.report.text import escape_control_characters
lazy from ketfit.hardware import cost

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "qiskit")
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 60rem; margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
.verdict { font-size: 1.15rem; background: #eef5fa; border-left: .3rem solid #0072b2;
           padding: .8rem 1rem }
.wide { overflow-x: auto } img { width: 100%; min-width: 34rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
th { border-bottom: 2px solid #888 } th:first-child, td:first-child { text-align: left }
td + td { white-space: nowrap }
pre { background: #f4f4f4; padding: .8rem; white-space: pre-wrap }
.drawing { white-space: pre; font-size: .75rem; line-height: 1.1 }
"""


def _format_tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(escape_control_characters(text))}</{name}>"


def _format_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(_format_tag("th", heading) for heading in headings)
    body = "".join(f"<tr>{''.join(_format_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def _format_plot(report: Report) -> str:
    with tempfile.TemporaryDirectory() as directory:
        report.save_plot(path := Path(directory, "plot.png"))
        image = base64.b64encode(path.read_bytes()).decode()
    return f'<div class="wide"><img alt="The plot" src="data:image/png;base64,{image}"></div>'


def _format_blocks(report: Report, verdict_lines: Sequence[str]) -> list[str]:
    """Return the terminal output as HTML elements, without the verdict."""
    with terminal.record_output() as blocks:
        report.print()
    elements = []
    for block in blocks:
        match block:
            case terminal.TableBlock(headings, cells):
                elements.append(_format_table(headings, cells))
            case terminal.DrawingBlock(lines):
                drawing = "\n".join(escape(escape_control_characters(line)) for line in lines)
                elements.append(f'<pre class="wide drawing">{drawing}</pre>')
            case terminal.LineBlock(text, style) if text and text not in verdict_lines:
                elements.append(_format_tag("h2" if style else "p", text))
    return elements


def _format_cost(model: Estimator) -> list[str]:
    """Return the section on the cost of the circuits that ``ketfit export`` would write."""
    heading = _format_tag("h2", "What it would cost on a device")
    try:
        export = model.export_circuits(ExportRequest())
    except NoCircuitError:
        return []
    except ValueError as error:  # the circuits are over a size limit
        return [heading, _format_tag("p", str(error))]
    circuits = export.circuits.values()
    # Transpiling all of a forecaster's circuits would take longer than the rest of the command.
    largest = cost(max(circuits, key=lambda circuit: circuit.num_nonlocal_gates()))
    rows = [
        ["circuits", f"{len(circuits):,}"],
        ["qubits", f"{max(circuit.num_qubits for circuit in circuits):,}"],
        ["two-qubit gates", f"{largest.two_qubit_gates:,}"],
        ["depth", f"{largest.depth:,}"],
    ]
    notes = ["Qubits, gates and depth are the largest circuit's, before routing.", *export.notes]
    return [
        heading,
        _format_table(["resource", "amount"], rows),
        *(_format_tag("p", note) for note in notes),
    ]


def to_html(report: Report, arguments: Sequence[str], seed: int) -> str:
    """Render ``report``. ``arguments`` follow ``ketfit`` on the command line."""
    title = " ".join(["ketfit", *arguments[:1]])
    result = report.to_dict()
    contribution = result.get("contribution") or {}
    verdict_lines = [line for line in (result.get("verdict"), contribution.get("text")) if line]
    elements = [_format_tag("h1", title)]
    elements += [_format_tag("p", line, ' class="verdict"') for line in verdict_lines]
    elements += [_format_plot(report), *_format_blocks(report, verdict_lines)]
    if report.quantum_model is not None:
        elements += _format_cost(report.quantum_model)
    versions = [f"ketfit {ketfit.__version__}", f"Python {platform.python_version()}"]
    versions += [f"{library} {version(library)}" for library in _LIBRARIES]
    elements += [
        _format_tag("h2", "To reproduce this report"),
        _format_tag("pre", shlex.join(["ketfit", *arguments])),
        _format_tag("p", f"Seed {seed}. {', '.join(versions)}."),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f"{_format_tag('title', title)}<style>{_STYLE}</style></head><body>\n"
        + "\n".join(elements)
        + "\n</body></html>\n"
    )
