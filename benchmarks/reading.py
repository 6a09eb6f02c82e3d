"""The time from a CSV file to a typed frame, as a multiple of pyarrow.csv.read_csv's.

    python benchmarks/reading.py [--rows 400000] [--repeats 5]

Each table is made up and has ten columns. The times are the least processor times of the repeats,
on one thread. pyarrow neither checks the cells nor makes a frame.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from eigenfit._files import TableFile


def tables(n_rows):
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.normal(size=(n_rows, 10))).add_prefix("x")
    yield "numbers of 17 digits", numbers
    yield "numbers of 5 digits", numbers.round(4)
    mixed = numbers.iloc[:, :6].round(4)
    mixed = mixed.assign(
        x5=mixed["x5"].mask(random.random(n_rows) < 0.05),
        count=random.poisson(3, n_rows),
        colour=random.choice(["red", "green", "blue", "grey"], n_rows),
        shop=random.choice([f"shop {k}" for k in range(300)], n_rows),
        day=np.datetime64("2020-01-01") + random.integers(1000, size=n_rows).astype("m8[D]"),
    )
    yield "numbers, gaps, categories and a date", mixed


def with_pyarrow(path):
    return pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False))


def with_eigenfit(path):
    return TableFile(path).scan().read()


def processor_time(read, path):
    start = time.process_time()
    read(path)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, frame in tables(options.rows):
            frame.to_csv(path, index=False)
            times = [
                [processor_time(read, path) for read in (with_pyarrow, with_eigenfit)]
                for _ in range(options.repeats)
            ]
            peer, ours = np.min(times, axis=0)
            print(f"{name}: {ours:.2f} s against {peer:.2f} s, {ours / peer:.1f} times", flush=True)


if __name__ == "__main__":
    main()
