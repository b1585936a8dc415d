"""Scores for a synthetic table, by code that shares nothing with the package's own metrics."""

from itertools import combinations

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

BINS, COMMON_LEVELS, TRIPLES = 20, 50, 500
DETECTION_ROWS, MEMBERSHIP_ROWS = 10_000, 4_000


class Judge:
    """Holds the training and held-out rows as matrices of numbers, with NaN for null."""

    def __init__(self, train, holdout, target):
        self.names, self.target = train.columns, train.columns.index(target)
        self.levels = {
            values.name: values.cast(pl.String)
            .drop_nulls()
            .sort()
            .value_counts(sort=True)[:COMMON_LEVELS, 0]
            .to_list()
            for values in train
            if not (values.dtype.is_numeric() or values.dtype.is_temporal())
        }
        self.is_level = np.isin(self.names, list(self.levels))
        self.train, self.holdout = self.matrix(train), self.matrix(holdout)

    def matrix(self, frame):
        def numbers(values):
            if values.name not in self.levels:
                return values.to_physical().cast(pl.Float64)
            codes = {None: None} | {level: i for i, level in enumerate(self.levels[values.name])}
            return values.cast(pl.String).replace_strict(
                codes, default=COMMON_LEVELS, return_dtype=pl.Float64
            )

        return np.column_stack([numbers(frame[name]).to_numpy() for name in self.names])

    def scores(self, synthetic):
        rows = self.matrix(synthetic)
        return [each(rows) for each in (self.tv3, self.detection, self.utility, self.membership)]

    def tv3(self, rows):
        """The mean total variation from the training rows, over tables of three columns."""
        cells = np.vstack([self.train, rows])
        for column in np.flatnonzero(~self.is_level):
            cuts = np.nanquantile(self.train[:, column], np.linspace(0, 1, BINS + 1)[1:-1])
            values = cells[:, column]
            cells[:, column] = np.where(np.isnan(values), np.nan, cuts.searchsorted(values))
        cells = np.nan_to_num(cells, nan=COMMON_LEVELS + 1).astype(np.int32).T.copy()
        signed = np.repeat([1 / len(self.train), -1 / len(rows)], [len(self.train), len(rows)])
        triples = np.random.default_rng(0).permutation(list(combinations(range(len(cells)), 3)))
        return np.mean(
            [
                np.abs(np.bincount(cells[a] << 12 | cells[b] << 6 | cells[c], signed)).sum() / 2
                for a, b, c in triples[:TRIPLES]
            ]
        )

    def detection(self, rows):
        """The AUC of boosted trees that tell synthetic rows from held-out ones."""
        half = min(len(rows), len(self.holdout), DETECTION_ROWS) // 2
        learn, test = (
            np.vstack([self.holdout[start : start + half], rows[start : start + half]])
            for start in (0, half)
        )
        labels = np.arange(2 * half) >= half
        trees = HistGradientBoostingClassifier(categorical_features=self.is_level, random_state=0)
        return roc_auc_score(labels, trees.fit(learn, labels).decision_function(test))

    def utility(self, rows):
        """The held-out R², or AUC for the commonest level, of trees fitted to `rows`."""

        def examples(matrix):
            known = matrix[~np.isnan(matrix[:, self.target])]
            return np.delete(known, self.target, axis=1), known[:, self.target]

        (x, y), (new_x, new_y) = examples(rows), examples(self.holdout)
        options = {"categorical_features": np.delete(self.is_level, self.target), "random_state": 0}
        if not self.is_level[self.target]:
            return r2_score(
                new_y, HistGradientBoostingRegressor(**options).fit(x, y).predict(new_x)
            )
        trees = HistGradientBoostingClassifier(**options).fit(x, y == 0)
        return roc_auc_score(new_y == 0, trees.decision_function(new_x))

    def membership(self, rows):
        """The AUC of telling training rows from held-out ones by their nearest synthetic row."""

        def points(matrix):
            return np.column_stack(
                [
                    np.equal.outer(values, np.unique(known))
                    if is_level
                    else 2 * np.sort(known).searchsorted(values) / len(known)
                    for values, known, is_level in zip(
                        matrix.T, self.train.T, self.is_level, strict=True
                    )
                ]
            )

        count = min(len(self.holdout), MEMBERSHIP_ROWS)
        people = points(np.vstack([self.holdout[:count], self.train[:count]]))
        search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(points(rows))
        closeness = -search.kneighbors(people)[0][:, 0].round(6)
        return roc_auc_score(np.arange(2 * count) >= count, closeness)
