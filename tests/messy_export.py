"""Head CT phantoms as a hospital would hand them over: a DICOM folder and a spreadsheet, both untidy."""

import shutil

import nibabel
import numpy as np
import openpyxl

from monai_itemclip.data import read_manifest

from .dicom_files import image, save, slices, write_series

LOST_ZEROS, NO_REPORT, COPIED = 1, 2, 3  # which study has each fault
UNMATCHED = (LOST_ZEROS, NO_REPORT)


def accession(number):
    return f"00{71000 + number}"


def write_export(phantoms, folder):
    """Write SCANS and reports.xlsx in `folder`, and return the table's rows. It has a report with no scan."""
    scans, rows = folder / "SCANS", [["Accession No.", "MRN", "Report"]]
    for number, record in enumerate(read_manifest(phantoms)):
        volume = nibabel.load(record.series[0].path)
        stored = np.asarray(volume.dataobj) + np.int16(1024)
        tags = {
            "AccessionNumber": accession(number),
            "StudyInstanceUID": f"1.2.3.{number}",
            "PatientID": f"MRN{9000 + number}",
            "PatientName": "Doe^Jane",
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        study = scans / f"batch {number % 2}" / f"DOE_JANE_{number}" / "ST0"
        write_series(study / "SE2", stored, volume.affine, SeriesDescription="Head 5.0", SeriesNumber=2, **tags)
        scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesDescription": "Scout"}
        save(slices(stored[:, :, :1], volume.affine, **tags, **scout)[0], study / "SE1" / "I0")
        save(image(stored[:, :, 0], ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"], **tags), study / "SE999" / "I0")
        (study / "Thumbs.db").write_bytes(b"thumbnails")
        if number == COPIED:
            shutil.copytree(study, scans / "sent again")
        findings = " ".join(record.findings) or "No acute intracranial abnormality."
        report = f"CT HEAD\nHISTORY: Fall.\nFINDINGS: {findings}\nThe orbits are normal."
        if number != NO_REPORT:
            rows.append(
                [int(accession(number)) if number == LOST_ZEROS else accession(number), tags["PatientID"], report]
            )
    rows.append([accession(999), "MRN9999", "Left frontal infarct."])
    (scans / "README.txt").write_text("Exported from the archive.")
    (scans / ".DS_Store").write_bytes(b"\0")
    book = openpyxl.Workbook()
    for row in (["Head CT reports"], [], *rows):
        book.active.append(row)
    book.save(folder / "reports.xlsx")
    return rows
