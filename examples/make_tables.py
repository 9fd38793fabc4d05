"""Write the Wisconsin breast cancer data as raw CSV files, one for each name given.

    python examples/make_tables.py north south west

The data is by Wolberg, Street and Mangasarian (UCI repository, CC BY 4.0), as shipped with
scikit-learn.
"""

import csv
import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer

data = load_breast_cancer()
rows = [
    [f"P{number:04}", *features, data.target_names[label]]
    for number, (features, label) in enumerate(zip(data.data, data.target, strict=True))
]
names = sys.argv[1:] or ["cancer"]
for index, name in enumerate(names):
    with Path(f"{name}.csv").open("x", newline="") as file:
        header = ["patient_id", *data.feature_names, "diagnosis"]
        csv.writer(file).writerows([header, *rows[index :: len(names)]])
