"""The options of every command that runs a model over many studies."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._startup import import_monai

if TYPE_CHECKING:
    from monai_itemclip.records import Record
    from monai_itemclip.search import Archive

STUDIES = "a data set with a manifest.jsonl, or a folder in which each file or subfolder is one study"


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="default: cuda if there is one, else cpu")


def add_running_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_argument(parser)
    parser.add_argument("--batch-size", type=int, default=2, help="studies in memory at once (default: 2)")
    parser.add_argument("--workers", type=int, default=0, help="processes that read ahead (default: 0)")
    parser.add_argument("--cache-dir", help="keep preprocessed studies here, so that the next run is quicker")


def chosen_device(options: argparse.Namespace) -> str:
    from monai_itemclip.devices import announce, default_device, usable_device

    announce(device := usable_device(options.device) if options.device else default_device())
    return str(device)


def open_archive(options: argparse.Namespace) -> Archive:
    import_monai()
    from monai_itemclip.model import load
    from monai_itemclip.search import Archive

    model = load(options.model, chosen_device(options))
    return Archive(model, options.studies, options.batch_size, options.workers, options.cache_dir)


def unreadable_status(unreadable: Sequence[tuple[Record, str]], studies: int) -> int:
    for record, reason in unreadable:
        print(f"{record.where}: {reason}", file=sys.stderr)
    if unreadable:
        print(f"error: {len(unreadable)} of {studies} studies could not be read", file=sys.stderr)
    return 1 if unreadable else 0
