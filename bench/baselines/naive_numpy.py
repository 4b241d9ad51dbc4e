"""The naive NumPy baseline: PSO-ELM as it was published, with a loop over particles and folds."""

import numpy as np

PENALTY = 1e-6


def compute_hidden(X, position, n_hidden):
    layer = position.reshape(-1, n_hidden)
    return 1 / (1 + np.exp(-(X @ layer[:-1] + layer[-1])))


def solve_output_weights(X, y, position, n_hidden):
    H = compute_hidden(X, position, n_hidden)
    return np.linalg.solve(H.T @ H + PENALTY * np.eye(n_hidden), H.T @ y)


def fitness(X, y, position, n_hidden, folds):
    errors = []
    for fold in range(folds.max() + 1):
        is_validation = folds == fold
        beta = solve_output_weights(X[~is_validation], y[~is_validation], position, n_hidden)
        errors.append(
            np.sqrt(
                np.mean(
                    (compute_hidden(X[is_validation], position, n_hidden) @ beta - y[is_validation])
                    ** 2
                )
            )
        )
    return np.mean(errors)


class NaivePSOELM:
    def __init__(self, n_hidden=50, n_particles=20, n_iter=30, random_state=0):
        self.n_hidden, self.n_particles, self.n_iter = n_hidden, n_particles, n_iter
        self.rng = np.random.default_rng(random_state)

    def fit(self, X, y):
        self.mean, self.scale = X.mean(axis=0), np.where(X.std(axis=0) > 1e-9, X.std(axis=0), 1)
        self.y_mean, self.y_scale = y.mean(), y.std()
        X, y = (X - self.mean) / self.scale, (y - self.y_mean) / self.y_scale
        folds = np.where(np.arange(len(X)) < 0.8 * len(X), -1, 0)
        x = self.rng.uniform(-1, 1, (self.n_particles, (X.shape[1] + 1) * self.n_hidden))
        v, best, errors = self.rng.uniform(-0.3, 0.3, x.shape), x.copy(), np.full(len(x), np.inf)
        for t in range(self.n_iter + 1):
            scores = np.array([fitness(X, y, position, self.n_hidden, folds) for position in x])
            best[scores < errors], errors = x[scores < errors], np.minimum(scores, errors)
            cognitive, social = 1.5 * self.rng.random((2, *x.shape))
            acceleration = cognitive * (best - x) + social * (best[errors.argmin()] - x)
            v = np.clip((0.9 - 0.5 * t / self.n_iter) * v + acceleration, -0.3, 0.3)
            x = np.clip(x + v, -1, 1)
        self.position = best[errors.argmin()]
        self.beta = solve_output_weights(X, y, self.position, self.n_hidden)
        return self

    def predict(self, X):
        H = compute_hidden((X - self.mean) / self.scale, self.position, self.n_hidden)
        return H @ self.beta * self.y_scale + self.y_mean
