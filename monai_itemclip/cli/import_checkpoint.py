"""Turn one of the ItemizedCLIP authors' released checkpoints into a model.pt.

The result carries its tokenizer and preprocessing, and can be scored, explained and fine-tuned. No code from the
checkpoint or the hub is run.
"""

import argparse
import os


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="the released .pt file")
    parser.add_argument("--recipe", required=True, choices=("brain_mri", "head_ct", "chest_ct"))
    parser.add_argument("--out", required=True, metavar="MODEL.pt")
    parser.add_argument("--vision-heads", type=int, help="default: one for every 64 of width")
    parser.add_argument(
        "--text-encoder",
        metavar="FOLDER_OR_NAME",
        help="where the BERT's config.json and tokenizer are (default: the recipe's name on the Hugging Face hub)",
    )


def run(options: argparse.Namespace) -> None:
    from monai_itemclip.storage.authors import read_released
    from monai_itemclip.storage.model_file import write_model

    if os.path.exists(options.out) and os.path.samefile(options.checkpoint, options.out):
        raise ValueError(f"--out is the checkpoint itself, {options.out}; give another name")
    write_model(
        options.out, *read_released(options.checkpoint, options.recipe, options.vision_heads, options.text_encoder)
    )
    print(f"Model:   {options.out}")
    print("It has no thresholds yet; `monai-itemclip calibrate` fits them on labelled studies.")
