"""The suite's results as Markdown."""

from collections import defaultdict

from benchmarks.harness.jobs import ACCESSOR_BASELINE, PACKAGES

GENERATED_MARKER = "<!-- make bench writes everything below this line. -->\n"
TARGET_SPEEDUP = 2
MAX_LISTED_METHODS = 4
_HEADINGS = {"cli": "Commands"}


def _format_number(value):
    rounded = float(f"{value:.2g}")
    return f"{rounded:,g}" if value < 1e5 else f"{rounded:,.0f}"


def _format_seconds(seconds):
    if seconds >= 1:
        return f"{_format_number(seconds)} s"
    if seconds >= 1e-3:
        return f"{_format_number(seconds * 1e3)} ms"
    return f"{_format_number(seconds * 1e6)} µs"


def _compute_speedup(stage):
    return stage["alternative_seconds"] / stage["seconds"]


def _format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_timing_row(row):
    small = row["small"]
    large = row["large"]
    alternatives = " / ".join(dict.fromkeys([small["alternative"], large["alternative"]]))
    speedups = ", ".join(f"{_format_number(_compute_speedup(stage))}x" for stage in (small, large))
    return [
        f"`{row['method']}`",
        f"{row['shape']}: {small['size']:,} and {large['size']:,} {row['unit']}",
        *map(_format_seconds, (small["cold_seconds"], small["seconds"], large["seconds"])),
        f"{large['seconds'] / row['tenth']['seconds']:.1f}",
        _format_number(round(row["peak_bytes"] / 1e6, 1)),
        alternatives if large["is_peer"] else f"*{alternatives}*",
        speedups if large["is_peer"] else f"*{speedups}*",
    ]


def format_timings(rows):
    header = ["Method", "Input", "Cold", "Small", "Large", "Growth", "MB", "Beside", "Gain"]
    return _format_table(header, map(_format_timing_row, rows))


def _format_method_list(entries):
    lines = [description for _, description in entries]
    if len(entries) > MAX_LISTED_METHODS + 1:
        low, high = (_format_number(entries[index][0]) for index in (MAX_LISTED_METHODS, -1))
        n_omitted = len(entries) - MAX_LISTED_METHODS
        lines[MAX_LISTED_METHODS:] = [f"{n_omitted} more, from {low}x to {high}x"]
    return "<br>".join(lines)


def format_shortfalls(rows):
    """Tabulate the benchmarks below the target speedup, grouped by cause, the worst first."""
    entries_by_cause = defaultdict(list)
    for row in rows:
        speedups = {
            size: speedup
            for size in ("small", "large")
            if row[size]["is_peer"] and (speedup := _compute_speedup(row[size])) < TARGET_SPEEDUP
        }
        if speedups:
            sizes = ", ".join(
                f"{size} {_format_number(value)}x" for size, value in speedups.items()
            )
            description = f"`{row['method']}`, {row['shape']}: {sizes}"
            cause = row["limit"] or "Not explained yet."
            entries_by_cause[cause].append((min(speedups.values()), description))
    ranked = sorted((sorted(entries), cause) for cause, entries in entries_by_cause.items())
    lines = [[_format_method_list(entries), cause] for entries, cause in ranked]
    return _format_table([f"Under {TARGET_SPEEDUP}x its peer", "What limits it"], lines)


def update_page(text, results):
    """Return ``text`` with everything below its marker replaced by the tables of ``results``."""
    all_rows = [row for rows in results.values() for row in rows]
    accessor_rows = [row for row in all_rows if row["large"]["alternative"] == ACCESSOR_BASELINE]
    sections = [f"## Gaps\n\n{format_shortfalls(all_rows)}"]
    for package in PACKAGES:
        package_rows = [
            row
            for name, rows in results.items()
            for row in rows
            if name.startswith(f"{package}.") and row not in accessor_rows
        ]
        heading = _HEADINGS.get(package, package.capitalize())
        sections.append(f"## {heading}\n\n{format_timings(package_rows)}")
    lines = [
        [
            f"`{row['method']}`",
            _format_seconds(row["small"]["cold_seconds"]),
            _format_seconds(row["large"]["seconds"]),
            _format_seconds(row["large"]["alternative_seconds"]),
        ]
        for row in accessor_rows
    ]
    header = ["Method", "Cold", "Warm", f"`{ACCESSOR_BASELINE}`"]
    sections.append(f"## Methods that take no data\n\n{_format_table(header, lines)}")
    introduction = text.partition(GENERATED_MARKER)[0]
    return introduction + GENERATED_MARKER + "\n" + "\n\n".join(sections) + "\n"
