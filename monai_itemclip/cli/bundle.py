"""Write a self-contained MONAI bundle, with a trained model if one is given.

With --model the folder is ready for the Model Zoo or the Hugging Face hub. It gets the weights, the aggregate
metrics and a model card, and nothing else from the run or the data set.
"""

import argparse

from monai_itemclip.publishing import bundle_names, write_bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help=", ".join(bundle_names()))
    parser.add_argument("folder", help="a new or empty folder, which becomes the bundle")
    parser.add_argument("--model", help="a model.pt")
    parser.add_argument("--metrics", help="its evaluation (default: the metrics.json beside it)")
    parser.add_argument("--prompts", help="a prompts.json to publish, for the exports (default: the bundle's own)")
    parser.add_argument(
        "--scan", action="append", metavar="NAME", help="once for each scan that the exports take, such as AX_FLAIR"
    )
    parser.add_argument("--data-source", metavar="TEXT", help="what the model was trained on, for the card")
    parser.add_argument("--data-license", metavar="TEXT", help="the terms of that data and of the weights")


def run(options: argparse.Namespace) -> None:
    write_bundle(
        options.name,
        options.folder,
        options.model,
        options.metrics,
        options.prompts,
        options.scan,
        options.data_source,
        options.data_license,
    )
    print(f"Bundle: {options.folder}")
    if options.model:
        print(f"Read its card before you publish: {options.folder}/docs/README.md")
