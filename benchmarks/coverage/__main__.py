"""Print the manual's tables of coverage: `python -m benchmarks.coverage [TABLE] [--draws N]`.

Each table is a module of this package with a function `main(draws)`, which has its own default.
"""

import argparse
import importlib
import pkgutil
from pathlib import Path

MODULES = pkgutil.iter_modules([str(Path(__file__).parent)])
TABLES = [module.name for module in MODULES if module.name != "__main__"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage")
    parser.add_argument("table", nargs="?", choices=TABLES, help="the default is every table")
    parser.add_argument("--draws", type=int, help="simulated data sets for each case")
    arguments = parser.parse_args()
    options = {}
    if arguments.draws:
        options["draws"] = arguments.draws
    for table in TABLES:
        if arguments.table in (None, table):
            importlib.import_module(f"benchmarks.coverage.{table}").main(**options)


if __name__ == "__main__":
    main()
