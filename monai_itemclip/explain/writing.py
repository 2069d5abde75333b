"""One study's folder: report.html, findings.json and heatmaps/."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..files import PathLike, replacing
from .explanation import Explanation
from .heatmaps import OWN, UNTILTED, write_heatmaps, write_untilted_scans
from .pages import write_page
from .regions import Region

PAGE = "report.html"


def write_explanation(
    explanation: Explanation,
    folder: PathLike,
    title: str = "Study",
    heatmaps: bool = True,
    deletion: bool = False,
    region: Region | None = None,
    index: str | None = None,
) -> Path:
    """Write a study's files in place of those of an earlier question, and give the path of its page.

    Args:
        deletion: run the deletion check on each finding that does not score as absent.
        region: rank the findings for this mask or box as well.
        index: the page's link back to a batch's index.
    """
    folder = Path(folder)
    ranked = None
    if region is not None:
        tokens = explanation.tokens_in(region)
        ranked = tokens, explanation.rank_tokens(tokens)
    checked = [finding.label for finding in explanation.findings if deletion and finding.verdict != "absent"]
    deletions = {label: explanation.deletion(label) for label in checked}
    earlier, findings = _earlier_heatmaps(folder / "findings.json"), []
    for finding in explanation.findings:
        files = list(write_heatmaps(explanation, finding, folder)) if heatmaps else []
        earlier -= {name for _, name in files}
        row = asdict(finding) | {"verdict": finding.verdict}
        row["heatmaps"] = [{"series": series, "path": name} for series, name in files]
        findings.append(row | ({"deletion": asdict(deletions[finding.label])} if finding.label in deletions else {}))
    if heatmaps:
        write_untilted_scans(explanation, folder)
    write_page(folder / PAGE, explanation, title, deletions, ranked, index)
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    summary: dict[str, Any] = {"study": title, "series": [scan.meta["name"] for scan in explanation.scans]}
    with replacing(folder / "findings.json", durable=False) as file:
        json.dump(summary | {"findings": findings} | ({"region": ranked[1]} if ranked else {}), file, indent=1)
    return folder / PAGE


def _earlier_heatmaps(path: Path) -> set[str]:
    """Only these are removed, so that whatever else was saved beside them stays."""
    if not path.exists():
        return set()
    try:
        paths = {file["path"] for row in json.loads(path.read_bytes())["findings"] for file in row["heatmaps"]}
        return {each for each in paths if str(Path(each).parent) in (OWN, UNTILTED)}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not from an earlier explanation. Move it, or choose another folder.") from error
