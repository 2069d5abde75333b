"""Fit a model's thresholds and probabilities on a data set's validation split.

They are stored in the model file, beside those for other prompts. Training does this by itself; an imported model
needs it once, and so does a model that meets new prompts or another population.
"""

import argparse

from ._running import add_running_arguments, chosen_device
from ._startup import import_monai


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model.pt, which is rewritten")
    parser.add_argument("dataset", help='a folder whose manifest.jsonl has labels or masks in its "val" split')
    parser.add_argument("--prompts", metavar="FILE", help="default: the data set's prompts.json")
    add_running_arguments(parser)


def run(options: argparse.Namespace) -> None:
    import_monai()
    from monai_itemclip import data, handlers
    from monai_itemclip.storage.model_file import read_model

    records = data.select(data.read_manifest(options.dataset), "val")
    prompts = data.label_prompts(options.prompts or options.dataset, records)
    if not any(prompts.keys() & {*record.labels, *record.masks} for record in records):
        raise ValueError(
            f"no validation study in {options.dataset} has a label or a mask with prompts, so there is nothing to "
            "fit. Give the studies labels that are keyed like prompts.json."
        )
    dataset = data.StudyDataset(records, read_model(options.model)[1], options.cache_dir)
    batches = data.study_batches(dataset, batch_size=options.batch_size, workers=options.workers)
    handlers.calibrate(options.model, batches, prompts, chosen_device(options), strict=True, refit=True)
    print(f"Model:   {options.model}")
