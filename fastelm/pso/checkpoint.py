"""Checkpoints: a `Swarm` in a NumPy .npz file, without pickle.

Three fingerprints are stored with it. A file whose `data` or `settings` differ is rejected.
`objective` identifies what the stored errors measure, such as the size of the row sample. If it
differs, the search resumes from the stored positions and evaluates them again.
"""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from fastelm.data.folds import FoldAssignment
from fastelm.data.source import LocalSource
from fastelm.elm.precision import PRECISIONS
from fastelm.elm.problem import Problem
from fastelm.files import open_atomic_writer
from fastelm.pso.format1_folds import iterate_format1_folds
from fastelm.pso.settings import SearchSettings
from fastelm.pso.swarm import Swarm

FORMAT_1, FORMAT = "fastelm checkpoint 1", "fastelm checkpoint 2"
READ_ERRORS = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, NotImplementedError)
# The text that is hashed. It is part of the file format, and does not follow the class names.
SETTINGS_TEMPLATE = (
    "((Plan(space=Space(n_features={!r}, widths={!r}, activations={!r}, low={!r}, high={!r}), "
    "motion=Motion(n_particles={!r}, n_iter={!r}, inertia={!r}, c1={!r}, c2={!r}, v_max={!r}, "
    "search={!r}), alpha={!r}, search_rows={!r}, precision={!r}, patience={!r}), {!r}), {!r}, {!r})"
)


def hash_arrays(*arrays: Any) -> int:
    state = hashlib.sha256()
    for array in arrays:
        state.update(np.ascontiguousarray([] if array is None else array, np.float64).data)
    return int.from_bytes(state.digest())


def hash_rows(source: LocalSource) -> int:
    chunks = source.iterate_chunks()
    return sum(hash_arrays(chunk.row_indices[:1], *chunk.read()) for chunk in chunks)


class Checkpoint:
    """The checkpoint file of one fit.

    Parameters
    ----------
    path : path-like
        The file.
    problem : Problem
        The rows as the user passed them, with their folds.
    settings : SearchSettings
        The settings of the search.
    seed : int or None
        `random_state`, if it is an integer.
    cv : object
        The estimator parameter, from which the folds of a format 1 file are rebuilt.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        problem: Problem,
        settings: SearchSettings,
        seed: int | None,
        cv: Any,
    ) -> None:
        self.path, self.problem, self.settings = Path(path), problem, settings
        self.seed, self.cv = seed, cv
        if not self.path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint directory {self.path.parent} does not exist")
        self.fingerprints = {
            "format": FORMAT,
            "data": f"{problem.source.sum_shards(hash_rows):x}",
            "settings": self.hash_settings(problem.fold_assignments),
        }

    def hash_settings(self, fold_assignments: Iterable[FoldAssignment]) -> str:
        folds = [hash_arrays(labels, *matrices) for labels, matrices in fold_assignments]
        space, swarm_parameters, *others = self.settings
        values = (*space, *swarm_parameters, *others, self.seed, self.problem.metric, folds)
        return hashlib.sha256(SETTINGS_TEMPLATE.format(*values).encode()).hexdigest()

    def save(self, swarm: Swarm, objective: str) -> None:
        """Replace the file atomically."""
        arrays: dict[str, Any] = self.fingerprints | vars(swarm)
        arrays |= {"seed": str(swarm.seed), "objective": objective}
        with open_atomic_writer(self.path) as file:
            np.savez(file, **arrays)

    def load(self) -> tuple[Swarm, str]:
        """Return the stored swarm and its objective, which is empty in format 1."""
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                fingerprints = {name: str(stored[name]) for name in self.fingerprints}
                objective = str(stored.get("objective", ""))
                # Format 1 has no screening errors. Its objective differs, so they are recomputed.
                arrays = {"best_screening_errors": stored["best_errors"]} | dict(stored)
            state: dict[str, Any] = {field.name: arrays[field.name] for field in fields(Swarm)}
            state |= {name: state[name].tolist() for name in ("history", "precision")}
            state["seed"] = int(state["seed"].item())
            swarm = Swarm(**state)
        except READ_ERRORS as error:
            raise self.build_error("is not a complete fastelm checkpoint") from error
        self.check_fingerprints(fingerprints)
        shape = (self.settings.swarm_parameters.n_particles, self.settings.space.size)
        shapes = {a.shape for a in (swarm.positions, swarm.velocities, swarm.best_positions)}
        error_shapes = {swarm.best_errors.shape, swarm.best_screening_errors.shape}
        if shapes != {shape} or error_shapes != {shape[:1]} or swarm.precision not in PRECISIONS:
            raise self.build_error("is an inconsistent checkpoint")
        return swarm, objective

    def check_fingerprints(self, stored: dict[str, str]) -> None:
        differing = [name for name, value in self.fingerprints.items() if stored[name] != value]
        if stored["format"] == FORMAT_1:
            differing.remove("format")
            candidates = iterate_format1_folds(self.problem.source, self.cv)
            if "settings" in differing and stored["settings"] in map(
                self.hash_settings, candidates
            ):
                differing.remove("settings")
        if differing:
            raise self.build_error(f"is a checkpoint of other {' and '.join(differing)}")

    def build_error(self, reason: str) -> ValueError:
        return ValueError(f"{self.path} {reason}. Delete it, or set checkpoint to another path.")
