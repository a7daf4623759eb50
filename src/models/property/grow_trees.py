"""Grows extremely randomized trees with scikit-learn. forest.cpp runs this, and forest.hpp describes the result.

The arguments are a folder, the numbers of columns, trees, trees of a fold and threads, and a seed. The folder's file
`table` holds rows of fp32 features, each followed by its fold and its value. A row whose value is NaN is not learned.
The files `sizes` and `nodes` are written beside it, and `held_out`: each row's votes from trees that lack its fold.
"""

# mypy: disable-error-code="import-not-found"

import math
import sys
from pathlib import Path
from typing import Any

import numpy
import sklearn.ensemble

FEATURES_PER_SPLIT = 0.3
FEW_ROWS = 200  # Threads would cost more than they save.
MOST_LEAVES = 20_000  # Of a tree, which bounds the size of a checkpoint.


def grow(folder: Path, columns: int, trees: int, fold_trees: int, threads: int, seed: int) -> None:
    table = numpy.fromfile(folder / "table", numpy.float32).reshape(-1, columns)
    folds, values = table[:, -2], table[:, -1]
    has_value = ~numpy.isnan(values)
    # Trees split only among the features that vary.
    learned = table[has_value, :-2]
    varying = numpy.flatnonzero((learned != learned[0]).any(0) | (numpy.arange(columns - 2) == 0))
    features = numpy.ascontiguousarray(table[:, varying])

    def grown(rows: Any, count: int) -> Any:
        return sklearn.ensemble.ExtraTreesRegressor(
            count,
            max_features=FEATURES_PER_SPLIT,
            min_samples_leaf=math.ceil(len(learned) / MOST_LEAVES),
            random_state=seed,
            n_jobs=threads if len(learned) > FEW_ROWS else 1,
        ).fit(features[rows], values[rows])

    held_out = numpy.zeros((len(table), fold_trees), numpy.float32)
    for fold in numpy.unique(folds) if fold_trees else ():
        own = folds == fold
        if (has_value & ~own).any():
            others = grown(has_value & ~own, fold_trees).estimators_
            held_out[own] = numpy.concatenate([one.tree_.predict(features[own]) for one in others], 1)
    held_out.tofile(folder / "held_out")

    forest = grown(has_value, trees)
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
    print(f"{trees} trees grown on {len(learned):,} rows by scikit-learn {sklearn.__version__}", end="")


if __name__ == "__main__":
    grow(Path(sys.argv[1]), *map(int, sys.argv[2:]))
