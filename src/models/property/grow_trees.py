"""Grows extremely randomized trees with scikit-learn. forest.cpp runs this, and forest.hpp describes the result.

The arguments are a folder, and the numbers of columns and trees, and a seed. The folder's file `table` holds rows of
fp32 features, each followed by its value. The files `sizes` and `nodes` are written beside it.
"""

# mypy: disable-error-code="import-not-found"

import math
import sys
from pathlib import Path

import numpy
import sklearn.ensemble

FEATURES_PER_SPLIT = 0.3
MOST_LEAVES = 20_000  # Of a tree, which bounds the size of a checkpoint.


def grow(folder: Path, columns: int, trees: int, seed: int) -> None:
    table = numpy.fromfile(folder / "table", numpy.float32).reshape(-1, columns)
    forest = sklearn.ensemble.ExtraTreesRegressor(
        trees,
        max_features=FEATURES_PER_SPLIT,
        min_samples_leaf=math.ceil(len(table) / MOST_LEAVES),
        random_state=seed,
        n_jobs=-1,
    )
    # Trees split only among the features that vary.
    varying = numpy.flatnonzero((table[:, :-1] != table[0, :-1]).any(0) | (numpy.arange(columns - 1) == 0))
    forest.fit(table[:, varying], table[:, -1])
    parts = []
    for estimator in forest.estimators_:
        tree = estimator.tree_
        is_leaf = tree.children_left < 0
        # A threshold is rounded down, since rounding up could take it to a row's own value.
        threshold = tree.threshold.astype(numpy.float32)
        below = numpy.nextafter(threshold, numpy.float32("-inf"))
        threshold = numpy.where(threshold > tree.threshold, below, threshold)
        ahead = tree.children_right - numpy.arange(tree.node_count)
        splits = numpy.stack([varying[tree.feature.clip(0)], threshold, ahead], 1)
        splits[is_leaf] = (-1, 0, 0)
        splits[is_leaf, 1] = tree.value[is_leaf, 0, 0]
        parts.append(splits.astype(numpy.float32))
    numpy.array([len(part) for part in parts], numpy.float32).tofile(folder / "sizes")
    numpy.concatenate(parts).tofile(folder / "nodes")
    print(f"{trees} trees grown on {len(table):,} rows by scikit-learn {sklearn.__version__}", end="")


if __name__ == "__main__":
    grow(Path(sys.argv[1]), *map(int, sys.argv[2:]))
