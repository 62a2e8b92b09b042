"""Reports as text. Tables are Markdown, which reads well in a terminal too."""

from collections.abc import Sequence
from functools import partial
from typing import Any

Report = dict[str, Any]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def evaluation(report: Report) -> str:
    title, parts = ("Set", report["sets"]) if "sets" in report else ("Class", report["classes"])
    columns = {
        "Images": "{images}",
        "MAE": "{mae:.2f}",
        "RMSE": "{rmse:.2f}",
        "Relative error": "{error:.3f}",
        "Within 5%": "{within_5:.0%}",
        "Exact": "{exact:.0%}",
        "Point F1": "{point_f1:.3f}",
    }
    groups = [*(parts.items() if len(parts) > 1 else ()), ("all", report)]
    rows = [(name, *(form.format(**scores) for form in columns.values())) for name, scores in groups]
    figures = {
        "box_iou": "Box IoU: {box_iou:.2f}, against {mean_size_iou:.2f} for boxes of the exemplars' mean size",
        "in_range": "Inside their range: {in_range:.0%}",
        "far_off_flagged": "Counts more than 20% off that have a check: {far_off_flagged:.0%}",
        "close_flagged": "Counts within 5% that have one: {close_flagged:.0%}",
    }
    extras = {
        "borrowed": "Borrowed exemplars: MAE {mae:.2f}, relative error {error:.3f}, on {images} images",
        "absent": "Another class's exemplars: median count {median_count:.2f}, mean {mean_count:.2f}",
        "empty": "Photos that hold none: median count {median_count:.2f}, mean {mean_count:.2f}, on {images} images",
        "context_drift": "Context drift: median {median:.1%}, worst {worst:.1%}",
        "corrected": "After {corrections} corrections: relative error {error:.3f}, exact {exact:.0%}",
    }
    lines = [table((title, *columns), rows)]
    lines += [text.format(**report) for key, text in figures.items() if key in report]
    return "\n".join(lines + [text.format(**report[key]) for key, text in extras.items() if key in report])


def environment(report: Report) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    return f"{report['system']}; {report['cpu']}; GPU: {report['gpu'] or 'none'}\n{versions}"


def doctor(report: Report) -> str:
    lines = [environment(report), f"Cache: {report['cache']}", ""]
    for found in report["backends"]:
        lines.append(f"{'ok' if found['works'] else 'no'}  {found['backend']} on {found['device']}: {found['detail']}")
        lines += [f"    It also needs: {found['install']}"] if found["install"] else []
    return "\n".join(lines + [f"Warning: {warning}" for warning in report["warnings"]])


def check(report: Report) -> str:
    def cells(row: Report) -> list[str]:
        error, time = row["error"], row["median_ms"]
        measured = ["", ""] if error is None else [f"{error:.1e}", f"{time:.1f}"]
        return [row["backend"], row["shape"], *measured, "FAILED" if row["fault"] else "ok"]

    rows = report["rows"]
    lines = [
        environment(report),
        "",
        table(("Backend", "Pass", "Error", "Median ms", "Result"), list(map(cells, rows))),
    ]
    lines += [f"{row['backend']}: {row['fault']}" for row in rows if row["fault"]]
    return "\n".join(lines + [f"Not installed, so not checked: {name}" for name in report["skipped"]])


def benchmark(report: Report) -> str:
    """One column for each measured row, since there are more figures than rows."""
    rows = report["rows"]

    def line(title: str, form: str, *keys: str, otherwise: str = "") -> list[str]:
        cells = []
        for value in rows:
            for key in keys:
                value = value[key]
            try:
                cells.append(form.format(**value))
            except KeyError:
                cells.append(otherwise.format(**value) if value else "")
        return [title, *cells]

    latency = partial(line, otherwise="{median_ms:.0f} ({runs} timed)")
    spread = "{median_ms:.1f} / {p95_ms:.1f}"
    lines = [line("Backend", "{backend} {device} {precision}")]
    for size in rows[0]["sizes"]:
        lines += [
            latency(f"{size} network, ms", spread, "sizes", size, "network"),
            line(f"{size} times the baseline", "{speedup:.1f}", "sizes", size),
            latency(f"{size} file to count, ms", spread, "sizes", size, "file_to_count"),
        ]
    lines += [
        latency("Mixed photos, ms", spread, "stream"),
        line("Mixed photos a second", "{images_per_second:.1f}", "stream"),
        line("First result, ms", "{first_result_ms:.0f}"),
        line("Peak memory, MB", "{peak_memory_mb:.0f}"),
        line("Density error", "{density_error:.1e}", "parity"),
        line("Count difference, mean / worst", "{mean_count_difference:.3f} / {worst_count_difference:.3f}", "parity"),
        line("MAE / RMSE", "{mae:.2f} / {rmse:.2f}", "parity"),
        ["Parity", *("ok" if row["parity"]["passed"] else "FAILED" for row in rows)],
    ]
    body = table(["", *(row["model"] for row in rows)], [cells for cells in lines if any(cells[1:])])
    notes = [
        "Times are median / p95, or the median of too few for a p95.",
        f"Parity and the mixed stream use {report['photos']} photos.",
        *(f"Skipped: {reason}" for reason in report["skipped"]),
    ]
    return "\n".join([environment(report["environment"]), "", body, "", *notes])
