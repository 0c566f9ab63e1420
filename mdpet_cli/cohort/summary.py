"""`summary.csv` and `index.html`."""

from __future__ import annotations

import csv
import re
from typing import Any

from mdpet_cli.cohort.studies import Study
from mdpet_cli.ledger import Ledger
from mdpet_cli.outputs import staged_folder
from mdpet_cli.report.page import render_page

SUMMARIES = ("summary.csv", "index.html")
_PAGES = ("report.html", "result/report.html", "gates.html", "gates/gates.html")
_TEXT_COLUMNS = ("study", "command", "status", "message", "page")
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")
"""Also after the separators at which a spreadsheet in another locale would split the cell."""


def outcome(study: Study, ledger: Ledger) -> dict[str, Any]:
    """The study's row. `message` holds the error of a failed study, and the warnings of a finished one."""
    record: dict[str, Any] = {"error": study.problem} if study.problem else ledger.read(study.name)
    status = "done" if "result" in record else "failed" if "error" in record else "not run"
    row = {"study": study.name, "command": study.command, "status": status, "message": record.get("error", "")}
    if status != "done":
        return row | {"page": ""}
    result, folder = record["result"], ledger.folder / study.name
    parts = [result["gating"], result["report"]] if study.command == "run" else [result]
    warnings = [text for part in parts for text in _warnings(part)]
    page = next((f"{study.name}/{name}" for name in _PAGES if (folder / name).is_file()), "")
    row |= {"message": " ".join(warnings), "page": page, "warnings": len(warnings), "seconds": record["seconds"]}
    figures = {name: value for part in parts for name, value in _figures(part).items() if value is not None}
    return row | {name: _rounded(value) for name, value in figures.items() if name not in row}


def _warnings(result: dict[str, Any]) -> list[str]:
    findings = (item["text"] for item in result.get("findings", ()) if item["level"] == "warning")
    return [*result.get("warnings", ()), *findings]


def _figures(result: dict[str, Any]) -> dict[str, Any]:
    match result.get("format"):
        case "mdpet-report":
            motion, noise = result.get("motion") or {}, result.get("noise") or {}
            return {
                "n_gates": result["study"]["n_gates"],
                "reference_gate": result["reference_gate"],
                "largest_motion_mm": motion.get("largest_mm"),
                **{f"noise_{name}": noise[name]["cov"] for name in ("average", "denoised") if name in noise},
            }
        case "mdpet-gates":
            signal = {name: result["signal"].get(name) for name in ("offset_s", "correlation")}
            return {"input_counts": result["input_counts"], "rejected_s": result["rejected"]["time_s"], **signal}
        case "mdpet-evaluation":
            from mdpet_cli.workflows.evaluate import flat_rows

            rows = flat_rows(result)
            telling = [name for name in ("image", "gate", "label") if len({row.get(name) for row in rows}) > 1]
            return {"unit": result["unit"]} | {
                "".join(f"{part}{row[part]}_" for part in telling if row[part] is not None) + name: value
                for row in rows
                for name, value in row.items()
                if name not in ("image", "gate", "label", "sha256", "unit")
            }
    return {name: value for name, value in result.items() if isinstance(value, int | float) and name != "version"}


def _rounded(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) and not value.is_integer() else value


def write_summaries(ledger: Ledger, rows: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    figures = [name for name in columns if name not in _TEXT_COLUMNS]
    with staged_folder(ledger.folder, force=True) as scratch:
        with (scratch / "summary.csv").open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
            writer = csv.DictWriter(file, ["study", "command", "status", *figures, "page", "message"])
            writer.writeheader()
            writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
        page = render_page("batch.html", rows=rows, figures=figures)
        (scratch / "index.html").write_text(page, encoding="utf-8", errors="replace")


def _inert(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return _FORMULA_START.sub(r"\1'", " ".join(value.splitlines())) if isinstance(value, str) else value
