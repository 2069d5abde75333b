"""A 3D model that a bundle trains on reports alone must find the findings in phantoms that it has never seen."""

import json

from monai_itemclip.phantoms import write_phantoms

from . import tiny

TRAINED_ON, UNSEEN = 220, 100
QUICK = {"image_shape": [16, 32, 32], "patch": [4, 4, 4], "epochs": 10, "val_split": None}


def unseen_auroc(folder, seed, change=lambda rows: rows, **settings):
    """`change` alters the training rows, for a control."""
    manifest = write_phantoms("head_ct", folder / "data", TRAINED_ON + UNSEEN, seed)
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    rows = [{key: row[key] for key in ("study", "series", "findings", "normal", "labels")} for row in rows]
    train = [row | {"split": "train", "labels": {}} for row in change(rows[:TRAINED_ON])]
    unseen = [row | {"split": "test"} for row in rows[TRAINED_ON:]]
    manifest.write_text("".join(json.dumps(row) + "\n" for row in train + unseen))

    paths = {"dataset_dir": manifest.parent, "output_dir": folder}
    tiny.run_bundle("head_ct", "train", "small", **paths, **QUICK | settings, seed=seed)
    tiny.run_bundle("head_ct", "evaluate", "small", **paths, model=folder / "model.pt", bootstrap=10)
    return json.loads((folder / "metrics.json").read_bytes())["mean_auroc"]


def test_a_3d_model_generalises_to_unseen_phantoms(tmp_path):
    # Other seeds give 0.8 or more. An untrained model, or one trained on shuffled reports, stays under 0.6.
    assert unseen_auroc(tmp_path, seed=0) > 0.7
