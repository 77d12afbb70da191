"""Print the accuracy tables of docs/benchmarks.md as Markdown. That page describes the layout of DATA.

A selection is TABLE, or TABLE:ROW,ROW. Without one, every table is measured. With several seeds, a cell is the mean and
the range.
"""

import argparse
from pathlib import Path

import numpy as np
from tables import decomposition, exploring, instances, labels, studio, tags
from tables.trial import Trial

import shapeparts as sp

# By table and row, a function that maps a `Trial` to the row's cells by column title.
TABLES = {
    **decomposition.TABLES,
    **tags.TABLES,
    **instances.TABLES,
    **labels.TABLES,
    **studio.TABLES,
    **exploring.TABLES,
}


def parse_selection(text):
    """Return the table's name and its row names."""
    table_name, _, row_list = text.partition(":")
    if table_name not in TABLES:
        raise argparse.ArgumentTypeError(f"the table must be one of {', '.join(TABLES)}, got {table_name!r}")
    rows = TABLES[table_name]
    row_names = row_list.split(",") if row_list else list(rows)
    if not set(row_names) <= rows.keys():
        raise argparse.ArgumentTypeError(f"the rows of {table_name} are {', '.join(rows)}, got {row_list!r}")
    return table_name, row_names


def format_cell(values):
    """Return one cell from its value for each seed: a score, a tuple of scores, or text."""
    match values:
        case [float(score)]:
            return f"{score:.3f}"
        case [float(), *_]:
            return f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
        case [tuple(), *_]:
            return "; ".join(f"{score:.2f}" for score in np.mean(values, 0))
    return " / ".join(dict.fromkeys(map(str, values)))


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(table_name, row_names, trials):
    print(f"\n### {table_name}\n", flush=True)
    for row_index, row_name in enumerate(row_names):
        seed_rows = list(map(TABLES[table_name][row_name], trials))
        titles = list(seed_rows[0])
        if row_index == 0:
            print_row(titles)
            print("|---" * len(titles) + "|")
        print_row(format_cell([row[title] for row in seed_rows]) for title in titles)


def main():
    table_list = "\n".join(f"  {name}:{','.join(rows)}" for name, rows in TABLES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"tables:\n{table_list}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("selections", metavar="SELECTION", nargs="*", type=parse_selection)
    parser.add_argument("--seeds", metavar="N", nargs="+", type=int, default=[0])
    parser.add_argument("--effort", metavar="X", type=float, default=1, help="multiplies the training steps")
    parser.add_argument("--limit", metavar="N", type=int, help="for a quick run: at most N shapes of each split")
    options = parser.parse_intermixed_args()
    trials = [Trial(options.data_directory, seed, options.effort, options.limit) for seed in options.seeds]
    for table_name, row_names in options.selections or map(parse_selection, TABLES):
        try:
            print_table(table_name, row_names, trials)
        except FileNotFoundError as error:
            parser.exit(1, f"The table {table_name} needs {error.filename}. docs/benchmarks.md has the layout.\n")
        except sp.InputError as error:
            parser.exit(1, f"The table {table_name} failed: {error}\n")


if __name__ == "__main__":
    main()
