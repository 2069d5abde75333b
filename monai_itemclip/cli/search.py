"""Rank the studies in a folder by how well they match a text.

Each line of output is JSON: {"prompt", "rank", "study", "score"}. Studies that cannot be read are listed on stderr,
and the status is then 1.
"""

import argparse
import json

from ._running import STUDIES, add_running_arguments, open_archive, unreadable_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model.pt")
    parser.add_argument("studies", help=STUDIES)
    parser.add_argument("--prompt", required=True, action="append", help="a finding in words; may be repeated")
    parser.add_argument("--top", type=int, default=10, help="studies for each prompt (default: 10)")
    add_running_arguments(parser)


def run(options: argparse.Namespace) -> int:
    archive = open_archive(options)
    for prompt, matches in archive.search(options.prompt, options.top).items():
        for place, (study, score) in enumerate(matches, 1):
            print(json.dumps({"prompt": prompt, "rank": place, "study": study, "score": round(score, 6)}))
    return unreadable_status(archive.unreadable, len(archive.records))
