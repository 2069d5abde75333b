"""Write a synthetic data set with findings, masks and prompts."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("modality", choices=("brain_mri", "head_ct", "chest_ct", "ultrasound"))
    parser.add_argument("folder", help="a new folder, or one whose phantoms are to be replaced")
    parser.add_argument("--studies", type=int, default=200, help="how many to write (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same studies (default: 0)")


def run(options: argparse.Namespace) -> None:
    from monai_itemclip.phantoms import write_phantoms

    manifest = write_phantoms(options.modality, options.folder, options.studies, options.seed)
    print(f"Wrote {options.studies} {options.modality} phantoms: {manifest}")
