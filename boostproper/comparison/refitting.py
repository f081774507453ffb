"""Trains one of a comparison's candidate models on all rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from boostproper.comparison.candidates import CandidateModel
from boostproper.comparison.fold_trainer import get_fold_trainer
from boostproper.data.feature_encoder import FeatureEncoder
from boostproper.data.split import DataSplit


@dataclass(frozen=True)
class Refitter:
    """`rows` holds the encoded features and the caller's original labels. Pickles store the fields by name."""

    entries: dict[str, CandidateModel]
    rows: DataSplit
    coding: FeatureEncoder | None
    groups: np.ndarray | None
    cv: Any
    pos_label: Any

    def __call__(self, name: str, overrides: dict[str, Any]) -> BaseEstimator:
        if name not in self.entries:
            raise ValueError(f"there is no model {name!r} among {list(self.entries)}")
        candidate = self.entries[name]
        params = {
            **candidate.params,
            "rule": candidate.rule or "log",
            "trees": candidate.trees,
            "row_sampling": candidate.row_sampling,
            "calibrate": candidate.calibrate,
            **candidate.get_round_params(),
            "pos_label": self.pos_label,
            "cv": None if "validation_fraction" in overrides else self.cv,
        }
        estimator = get_fold_trainer(candidate.booster).create_estimator(params | overrides)
        estimator.fit(self.rows.X, self.rows.y, sample_weight=self.rows.weight, groups=self.groups)
        if self.coding:
            estimator.coding_ = self.coding
        return estimator
