"""CPU time and peak memory of reading large tables, each in a process of its own.

python benchmarks/reading.py [--train]

With --train, each table also goes through `fedga run` for one encrypted round.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

_LOAD = """
import sys
from fedga_secure.config.file import Config
from fedga_secure.data import sources
from fedga_secure.errors import DataError
try:
    sources.load(Config(participants=4, data={"path": sys.argv[1], "target": "y"}))
except DataError as error:
    sys.exit(0 if "over the limit" in str(error) and "over" in sys.argv[1] else str(error))
"""


def write(path: Path, rows: int, numbers: int, categories: int, values: int) -> None:
    random = np.random.default_rng(0)
    names = [*(f"n{k}" for k in range(numbers)), *(f"c{k}" for k in range(categories)), "y"]
    with path.open("w") as file:
        print(*names, sep=",", file=file)
        for _ in range(rows // 1000):
            block = [
                *random.normal(50, 10, (numbers, 1000)).round(4).astype(str),
                *np.char.add("k", random.integers(0, values, (categories, 1000)).astype(str)),
                random.choice(["no", "yes"], 1000),
            ]
            file.writelines(",".join(row) + "\n" for row in np.array(block).T.tolist())


def measure(*arguments: str | Path) -> str:
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", action="store_true")
    train = parser.parse_args().train
    tables = {
        "50,000 rows, 15 numbers and 5 categories": (50_000, 15, 5, 10),
        "500,000 rows, the same columns": (500_000, 15, 5, 10),
        "50,000 rows, 100 columns of 100 categories": (50_000, 0, 100, 100),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for number, (name, shape) in enumerate(tables.items()):
            write(path, *shape)
            cells = [name, f"{path.stat().st_size / 1e6:.0f} MB", measure("-c", _LOAD, path)]
            if train:
                out = Path(folder, str(number))
                run = ["run", "--data", path, "--target", "y", "--participants=4", "--rounds=1"]
                cells.append(
                    measure(
                        "-m", "fedga_secure", *run, "--out", out, "--keys", Path(folder, "keys")
                    )
                )
            print("|", " | ".join(cells), "|", flush=True)
        over = Path(folder, "over.csv")
        with over.open("w") as file:
            print(*(f"c{k}" for k in range(99)), "y", sep=",", file=file)
            file.writelines("1," * 99 + "0\n" for _ in range(600_000))
        print("| 60 million cells, refused | 120 MB |", measure("-c", _LOAD, over), "| |")


if __name__ == "__main__":
    main()
