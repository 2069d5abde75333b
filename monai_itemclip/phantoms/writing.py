"""Write phantoms as a data set: manifest, prompts, images and masks."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.orientations import axcodes2ornt
from PIL import Image

from ..files import PathLike
from . import brain_mri, chest_ct, head_ct, ultrasound
from .drawing import Picture, Volume, pick

# Each has its KINDS of finding, and can `draw` a study.
MODALITIES = {"brain_mri": brain_mri, "head_ct": head_ct, "chest_ct": chest_ct, "ultrasound": ultrasound}
MAX_STUDIES = 100_000
# By index, so that a longer set extends a shorter one and three studies fill every split.
SPLIT_CYCLE = ("train", "val", "test", "train", "train", "train", "train", "test", "train", "train")
MANIFEST, PROMPTS, STUDIES, STAMP = "manifest.jsonl", "prompts.json", "studies", "phantoms.json"


def write_phantoms(modality: str, folder: PathLike, studies: int = 200, seed: int = 0) -> Path:
    """Write a synthetic data set, in place of earlier phantoms if there are any, and return its manifest's path."""
    if modality not in MODALITIES:
        raise ValueError(f"There are no {modality!r} phantoms; choose from {', '.join(MODALITIES)}.")
    if not 1 <= studies <= MAX_STUDIES:
        raise ValueError(f"The number of studies must be from 1 to {MAX_STUDIES:,}, not {studies}.")
    if seed < 0:
        raise ValueError(f"The seed must be 0 or more, not {seed}.")
    folder = Path(folder)
    _remove_earlier_phantoms(folder)
    folder.mkdir(parents=True, exist_ok=True)
    stamp = {"modality": modality, "studies": studies, "seed": seed, "sha256": {}}
    (folder / STAMP).write_text(json.dumps(stamp))  # first, so that an interrupted run can be repeated

    prompts = {finding.label: finding.prompts for kind in MODALITIES[modality].KINDS for finding in kind.findings}
    # numpy and isal release the GIL, and threads are safe in any caller.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        rows = list(pool.map(partial(_write_study, modality, folder, list(prompts), seed), range(studies)))

    files = {
        PROMPTS: (json.dumps(prompts, indent=1) + "\n").encode(),
        MANIFEST: "".join(json.dumps(row) + "\n" for row in rows).encode(),
    }
    stamp["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    (folder / STAMP).write_text(json.dumps(stamp))
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder / MANIFEST


def _remove_earlier_phantoms(folder: Path) -> None:
    """Delete the files of an earlier run and no others. Refuse a data set that was written or edited elsewhere."""
    present = [name for name in (MANIFEST, PROMPTS, STUDIES, STAMP) if (folder / name).exists()]
    if not present:
        return
    refusal = "{} is not as the phantom generator wrote it, so nothing was overwritten. Choose a new or empty folder."
    try:
        digests = dict(json.loads((folder / STAMP).read_bytes())["sha256"])
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        raise FileExistsError(refusal.format(folder / present[0])) from error
    for name in (MANIFEST, PROMPTS):
        if name in present and hashlib.sha256((folder / name).read_bytes()).hexdigest() != digests.get(name):
            raise FileExistsError(refusal.format(folder / name))

    listed = set()
    if MANIFEST in present:
        for row in map(json.loads, (folder / MANIFEST).read_bytes().splitlines()):
            listed |= {*(series["path"] for series in row["series"]), *row["masks"].values()}
    # Walking the folder, not the list, keeps a manifest's paths from reaching outside it.
    for path in list(folder.glob(f"{STUDIES}/*/*")):
        if path.relative_to(folder).as_posix() in listed:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
    for name in (MANIFEST, PROMPTS):
        (folder / name).unlink(missing_ok=True)


def _write_study(modality: str, folder: Path, labels: list[str], seed: int, index: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, index])
    phantom = MODALITIES[modality].draw(rng)
    study = f"{modality}_{seed}_{index:05d}"
    (folder / STUDIES / study).mkdir(parents=True, exist_ok=True)

    def save(series: Volume | Picture) -> str:
        path = f"{STUDIES}/{study}/{series.name}{'.png' if isinstance(series, Picture) else '.nii.gz'}"
        if isinstance(series, Picture):
            Image.fromarray(series.pixels).save(folder / path, compress_level=1)
        else:
            (folder / path).write_bytes(_nifti(series))
        return path

    first, masks = phantom.series[0], {}
    for finding, mask in phantom.masks.items():
        name = "mask_" + finding.label.replace(" ", "_")
        image = Picture(name, mask * 255) if isinstance(first, Picture) else replace(first, name=name, voxels=mask)
        masks[finding.label] = save(image)
    findings = [pick(rng, finding.wordings) for finding in phantom.masks]
    rng.shuffle(findings)
    return {
        "study": study,
        "patient": study,
        "split": SPLIT_CYCLE[index % len(SPLIT_CYCLE)],
        "series": [{"path": save(series), "name": series.name} for series in phantom.series],
        "findings": findings,
        "normal": not findings,
        "labels": {label: int(label in masks) for label in labels},
        "masks": masks,
        "source": phantom.source,
        **({"attributes": phantom.attributes} if phantom.attributes else {}),
    }


def _nifti(volume: Volume) -> bytes:
    orientation = nib.orientations.ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(volume.axes))
    affine = volume.affine @ nib.orientations.inv_ornt_aff(orientation, volume.voxels.shape)
    image = nib.Nifti1Image(nib.apply_orientation(volume.voxels, orientation), affine)
    image.header.set_xyzt_units("mm")
    return igzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
