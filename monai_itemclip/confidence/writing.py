"""An audit's folder: confidence.csv, audit.html and confident.jsonl."""

import base64
import csv
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor

from ..checking.contact_sheet import HEADING, study_strip
from ..data import StudyLoader, write_records
from ..distributed import rank
from ..explain.pages import write_html
from ..explain.views import edge_marks
from ..files import PathLike, replacing, spreadsheet_text
from ..records import Record
from ..transforms.study import like
from .alarms import DOUBTED, KINDS, MIN_GROUP, alarms, groups
from .ledger import Ledger

LIST, PAGE, MANIFEST = "confidence.csv", "audit.html", "confident.jsonl"
_SHOWN_STUDIES, _SHOWN_GROUPS = 40, 100


def write_audit(
    folder: PathLike,
    ledger: Ledger,
    loader: StudyLoader,
    archive: Sequence[Record],
    manifest: PathLike,
    keep_from: float = DOUBTED,
) -> None:
    """Write the three files, and print the alarms. Only the first rank does.

    Args:
        archive: all the rows of `manifest`. Those that the ledger has not scored go into the new one as they are.
        keep_from: the least confidence of a finding that the new manifest keeps.
    """
    folder = Path(str(folder))
    check_audit(folder, manifest, keep_from)
    if rank():
        return
    confidence, report, seen = ledger.confidence.tolist(), ledger.report[ledger.study].tolist(), ledger.seen.tolist()
    worst = [number for number in ledger.confidence.argsort(stable=True).tolist() if seen[number]]
    with replacing(folder / LIST) as file:
        file.write("\ufeff")  # or Excel misreads accents
        table = csv.writer(file)
        table.writerow(["study", "finding", "confidence", "report_confidence", "source"])
        for number in worst:
            record, text = ledger.finding(number)
            study, text, source = map(spreadsheet_text, (record.study, text, record.source or ""))
            table.writerow([study, text, f"{confidence[number]:.4g}", f"{report[number]:.4g}", source])

    kept = list(_confident(archive, ledger, ((ledger.confidence >= keep_from) | ~ledger.seen).tolist()))
    write_records(folder / MANIFEST, kept)

    found = groups(ledger)
    shown: dict[str, Record] = {}
    for number in worst:
        if len(shown) < _SHOWN_STUDIES and (record := ledger.finding(number)[0]).study not in shown:
            shown[record.study] = record
    write_html(
        folder / PAGE,
        "confidence/audit",
        "index",
        title="Reports to check",
        doubted=DOUBTED,
        least=MIN_GROUP,
        alarms=alarms(found),
        groups={kind: [group for group in found if group.kind == kind][:_SHOWN_GROUPS] for kind in KINDS},
        history=ledger.history.tolist(),
        studies=[_study(record, ledger, loader) for record in shown.values()],
    )
    for group in alarms(found)[:_SHOWN_GROUPS]:
        print(f"Alarm:   {group.alarm}")
    print(
        f"Doubted: {sum(confidence[number] < DOUBTED for number in worst)} of {len(worst)} findings, in {folder / LIST}"
    )
    print(f"Kept:    {len(kept)} of {len(archive)} studies, in {folder / MANIFEST}")
    print(f"Audit:   {folder / PAGE}")


def check_audit(folder: PathLike, manifest: PathLike, keep_from: float = DOUBTED) -> None:
    """What would stop `write_audit`, so that it can be known before the work."""
    if not 0 <= keep_from <= 1:
        raise ValueError(f"expected the confidence to keep from to be from 0 to 1, found {keep_from}")
    if os.path.realpath(Path(str(folder), MANIFEST)) == os.path.realpath(str(manifest)):
        raise ValueError(f"the audit would replace {manifest}, which it reads; choose another output folder")


def _confident(archive: Sequence[Record], ledger: Ledger, keep: list[bool]) -> Iterator[Record]:
    """A study that loses all its findings is left out: it is unknown, not normal."""
    for record in archive:
        if (first := ledger.first.get(record.study)) is None:
            yield record
            continue
        record = ledger.finding(first)[0]  # as it was scored, which a config may have changed
        numbered = enumerate(ledger.texts(record), first)
        if texts := tuple(text for number, text in numbered if keep[number]):
            yield replace(record, findings=texts) if record.findings else record


def hung(series: MetaTensor) -> MetaTensor:
    """With the patient's right on the left, as on every other page, whichever way the network gets it."""
    affine = series.affine.numpy()
    if series.meta["kind"] != "volume" or not edge_marks(affine)["left"].startswith("L"):
        return series
    mirror = np.diag([1.0, 1, -1, 1])
    mirror[2, 3] = series.shape[3] - 1
    return like(series, series.as_tensor().flip(3), affine @ mirror)


def _study(record: Record, ledger: Ledger, loader: StudyLoader) -> dict[str, Any]:
    first, image, problem = ledger.first[record.study], "", ""
    try:
        series = list(map(hung, loader.read(record.series)))
    except (ValueError, OSError) as error:
        problem = str(error)
    else:
        strip, file = study_strip("", series, StudyLoader([], loader.patch, None).pack(series)), io.BytesIO()
        strip.crop((0, HEADING, *strip.size)).save(file, "JPEG", quality=88)
        image = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    findings = [
        (text, float(ledger.confidence[number]) if ledger.seen[number] else None)
        for number, text in enumerate(ledger.texts(record), first)
    ]
    return {
        "record": record,
        "report": float(ledger.report[ledger.study[first]]),
        "findings": findings,
        "image": image,
        "problem": problem,
    }
