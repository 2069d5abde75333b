"""Write a vector for each study, for linear probes and for finding similar studies.

The .npz file holds "studies" (ids) and "vectors" (studies, embedding), each of length 1. Studies that cannot be
read are listed on stderr, and the status is then 1.
"""

import argparse

from ._running import STUDIES, add_running_arguments, open_archive, unreadable_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model.pt")
    parser.add_argument("studies", help=STUDIES)
    parser.add_argument("--out", required=True, metavar="FILE.npz")
    add_running_arguments(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from monai_itemclip.files import replacing

    if not options.out.endswith(".npz"):
        raise ValueError(f"expected --out to name an .npz file, such as vectors.npz, found {options.out}")
    archive = open_archive(options)
    with replacing(options.out, "wb") as file:  # opened first, so that a bad path costs no work
        studies, vectors = archive.embed()
        np.savez(file, studies=np.array(studies, str), vectors=vectors)
    print(f"Vectors: {options.out} ({len(studies)} studies)")
    return unreadable_status(archive.unreadable, len(archive.records))
