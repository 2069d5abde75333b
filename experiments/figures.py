"""Figures that the tables need beside metrics.json, from a run's files."""

import csv

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from monai_itemclip import load
from monai_itemclip.confidence.alarms import alarms, groups
from monai_itemclip.data import Ledger, StudyDataset, read_manifest
from monai_itemclip.networks.weights import read_tensors
from monai_itemclip.records import NORMAL_TEXT


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def from_scores(path, records):
    """The figures of a scores.csv:

    side: of findings that lie on one side, how often "left X" and "right X" score in the right order.
    rarest_recall: of the label with the fewest cases in the data set, at a specificity of 90%.
    """
    rows, labels = rows_of(path), {record.study: record.labels for record in records}
    right = []
    for row in rows:
        own = labels[row["study"]]
        for left in (label for label in own if label.startswith("left ")):
            if own.get(other := left.replace("left", "right", 1), own[left]) != own[left]:
                right.append((float(row[left]) > float(row[other])) == own[left])
    names = sorted({label for own in labels.values() for label in own})
    rarest = min(names, key=lambda name: sum(own.get(name, 0) for own in labels.values()))
    known = [(labels[row["study"]][rarest], float(row[rarest])) for row in rows if rarest in labels[row["study"]]]
    recall = None
    if len({truth for truth, _ in known}) == 2:
        false_alarms, recalls, _ = roc_curve(*zip(*known, strict=True), drop_intermediate=False)
        recall = float(recalls[false_alarms <= 0.1].max())
    return {"side": float(np.mean(right)) if right else None, "rarest_recall": recall}


def swaps(true, noisy):
    """{study: whether its report is another's}. One that says the same of the scan in other words is left out."""
    labels = {frozenset(record.findings): record.labels for record in true}
    own = {record.study: record for record in true}
    verdicts = {}
    for record in noisy:
        if (was := own.get(record.study)) and set(record.findings) == set(was.findings):
            verdicts[record.study] = False
        elif was and labels.get(frozenset(record.findings), was.labels) != was.labels:
            verdicts[record.study] = True
    return verdicts


def swap_auroc(verdicts, trust):
    """How well low `trust`, by study, finds the swapped reports."""
    studies = [study for study in verdicts if study in trust]
    truths = [verdicts[study] for study in studies]
    return float(roc_auc_score(truths, [-trust[study] for study in studies])) if len(set(truths)) == 2 else None


def own_scores(model_path, records, cache_dir):
    """{study: the TCSim of each of its findings}."""
    model, scores = load(model_path), {}
    with model.inference():
        for study in StudyDataset(records, model.loader, cache_dir):
            (record,) = study.records
            texts = model.network.text(record.findings or [NORMAL_TEXT])
            scores[record.study] = model.network.similarity(model.network.vision(study), texts)[0].tolist()
    return scores


def from_audit(folder, true_manifest, trained_manifest, cache_dir):
    """The rival ranks by the same model's TCSim: a study's mean or its lowest, whichever does better."""
    noisy = [record for record in read_manifest(trained_manifest) if record.split == "train"]
    verdicts, rival = swaps(read_manifest(true_manifest), noisy), None
    if len(set(verdicts.values())) == 2:
        scores = own_scores(folder / "model.pt", noisy, cache_dir)
        rival = max(
            swap_auroc(verdicts, {study: over(own) for study, own in scores.items()}) for over in (min, np.mean)
        )
    ledger = Ledger(noisy)
    ledger.load_state_dict(read_tensors(folder / "checkpoint.pt")["confidence"])
    found = groups(ledger)
    alarmed = [f"{group.kind} {group.name}" for group in alarms(found)]
    return {
        "swap_auroc": swap_auroc(verdicts, dict(zip(ledger.first, ledger.report.tolist(), strict=True))),
        "low_tcsim_auroc": rival,
        "doubted": found[0].doubted,
        "alarms": len(alarmed),
        "alarmed": alarmed,
    }
