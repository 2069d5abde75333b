"""Train and evaluate each row of a table with each seed, and print the means and standard deviations.

The same command resumes: finished runs are kept, and an interrupted one goes on from its checkpoint.
"""

import argparse
from pathlib import Path

from .runner import Table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("table", type=Path, help="a file such as experiments/tables/ultrasound_phantoms.json")
    parser.add_argument("--dataset_dir", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", help="default: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--show", action="store_true", help="run nothing, and print what is finished")
    options = parser.parse_args()
    try:
        table = Table(options.table, options.dataset_dir, options.output_dir, options.rows)
        if not options.show:
            table.run(options.seeds)
        print(table.markdown(options.seeds))
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
