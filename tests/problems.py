"""Small synthetic classification problems."""

import pickle
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.special import expit, softmax


def make_classification_data(rows=1500, classes=2, seed=0, shift=-1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5)).astype(np.float32)
    if classes == 2:
        return X, (rng.random(rows) < expit(1.5 * X[:, 0] + X[:, 1] * X[:, 2] + shift)).astype(int)
    p = softmax(1.5 * X[:, np.arange(classes) % 5] - 0.4 * np.arange(classes), axis=1)
    return X, (rng.random((rows, 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1)


def make_distances(classes):
    """Return the distance matrix of random points in a plane."""
    return squareform(pdist(np.random.default_rng(0).normal(size=(classes, 2))))


def load_stored_pickle(name):
    return pickle.loads((Path(__file__).parent / f"stored/{name}.pickle").read_bytes())


def get_class_params(classes):
    return {} if classes == 2 else {"num_class": classes}


def make_ordered_data(rows, classes, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5)).astype(np.float32)
    latent = X[:, 0] + X[:, 1] * (X[:, 2] > 0) + rng.logistic(scale=0.5, size=rows)
    return X, (expit(latent) * classes).astype(int)


def make_multi_label_data(rows=1500, labels=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5)).astype(np.float32)
    p = expit(1.5 * X[:, np.arange(labels) % 3] + X[:, 3:4] - 0.6 * (np.arange(labels) % 6))
    return X, (rng.random(p.shape) < p).astype(int)
