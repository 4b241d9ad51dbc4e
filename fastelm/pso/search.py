"""The stages of a PSO-ELM fit: swarm, rescoring of the top candidates, polish and final solve."""

import os
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastelm.data.folds import FoldAssignment
from fastelm.data.source import Source
from fastelm.elm.holdout import fit_validation_network
from fastelm.elm.initialization import draw_random_weights
from fastelm.elm.minibatch import count_minibatch_rows
from fastelm.elm.polish import Polisher
from fastelm.elm.precision import select_initial_precision
from fastelm.elm.problem import Problem
from fastelm.elm.ridge import Network
from fastelm.elm.saturation import compute_saturation
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.memory import check_gram_memory
from fastelm.progress import log_duration
from fastelm.pso.checkpoint import Checkpoint
from fastelm.pso.convergence import classify_convergence, classify_polish_convergence
from fastelm.pso.fitness import FitnessEvaluator, SwarmEvaluator
from fastelm.pso.monitor import Monitor
from fastelm.pso.optimizers import update_positions
from fastelm.pso.racing import build_screening_problem
from fastelm.pso.settings import SampleSizes, SearchSettings
from fastelm.pso.swarm import Swarm

TOP_CANDIDATE_COUNT, RESCORING_ROW_FACTOR = 3, 4
MEMBER_WEIGHT_SCALE = 2.0  # members that start further apart have less correlated errors
MAX_INTERRUPTED_ERROR_RATIO = 1.1  # to the first member; an interrupted member above it is dropped
SATURATION_ROW_COUNT = 1000
MIN_ROWS_PER_FEATURE = 50  # on which the linear term is compared with the ELM

type Member = tuple[Layers, float | str]  # a hidden layer and its α


class SearchResult(NamedTuple):
    """The fitted network, and the estimator attributes of the same names."""

    network: Network
    history: Floats
    polish_history: Floats
    scores: dict[str, float]
    diagnostics: dict[str, Any]
    validation_network: Network  # the first member, fitted on the TRAIN segment only
    validation_split: FoldAssignment


class StageResult(NamedTuple):
    """The hidden layers after the swarm or the polish, with errors in standardized units."""

    members: list[Member]
    scores: dict[str, float]
    convergence: str
    polish_history: list[float]
    validation: tuple[Network, FoldAssignment] | None  # as in `SearchResult`


class Search:
    """One PSO-ELM fit.

    Parameters
    ----------
    problem : Problem
        The rows and their folds.
    settings : SearchSettings
        The search space and the optimizer.
    monitor : Monitor
        Receives the error of each step, and can stop the search.
    seed : int
        The seed of all random numbers.
    """

    def __init__(
        self, problem: Problem, settings: SearchSettings, monitor: Monitor, seed: int
    ) -> None:
        self.problem, self.settings, self.monitor = problem, settings, monitor
        segment_count = max(folds.segment_count for folds in problem.fold_assignments)
        check_gram_memory(segment_count, max(settings.space.widths), problem.source.target_count)
        self.swarm = Swarm.initialize(settings.space, settings.swarm_parameters, seed)
        self.checkpoint: Checkpoint | None = None
        self.stored_objective = ""

    def resume(
        self, path: str | os.PathLike[str], source: Source, is_seeded: bool, cv: Any
    ) -> None:
        """Load the swarm from `path` if that file exists, and save it there after each iteration.

        `source` holds the rows as the user passed them, `is_seeded` is whether `random_state` is an
        integer, and `cv` is the estimator parameter.
        """
        seed = self.swarm.seed if is_seeded else None
        self.checkpoint = Checkpoint(
            path, self.problem._replace(source=source), self.settings, seed, cv
        )
        if self.checkpoint.path.exists():
            self.swarm, self.stored_objective = self.checkpoint.load()
        self.monitor.step = len(self.swarm.history)

    def run(self, polish: bool, member_count: int) -> SearchResult:
        """Run all stages. `polish` and `member_count` are `polish` and `n_ensemble`."""
        problem, space, seed = self.problem, self.settings.space, self.swarm.seed
        sizes = self.settings.select_sample_sizes(problem.source.row_count, polish)
        plain_layer = space.decode_layer(space.draw_plain_position(seed))
        # Before a polish the swarm fits the raw targets, and so scores the published algorithm.
        swarm_problem = problem if polish else problem.subtract_linear_term(is_out_of_fold=True)
        with log_duration(f"{self.settings.swarm_parameters.search} on {sizes.fitness} rows"):
            alpha = self.run_swarm(swarm_problem, sizes, plain_layer, 0.5 if polish else 1.0)
        with log_duration("rescoring of the top candidates"):
            stage = self.rescore_top_candidates(swarm_problem, sizes, alpha, member_count)
        if polish and not self.monitor.is_finished:
            with log_duration("polish"):
                best_layer = stage.members[0][0]
                self.damp_linear_term(sizes, best_layer, alpha)
                stage = self.polish_members(sizes, plain_layer, best_layer, alpha, member_count)
        with log_duration(f"final solve on {problem.source.row_count} rows"):
            residual_problem = self.problem.subtract_linear_term()
            networks = [residual_problem.fit(*member, alpha) for member in stage.members]
        network, row_sample = average_networks(networks), problem.sample(SATURATION_ROW_COUNT, seed)
        before, after = (
            float(compute_saturation(row_sample, problem.feature_scaling, layer).mean())
            for layer in (plain_layer, network.layer)
        )
        diagnostics = {
            "saturated_before": before,
            "saturated_after": after,
            "convergence": stage.convergence,
            "precision": self.swarm.precision,
            "search_rows": sizes.fitness,
            "search_alpha": alpha,
        }
        scale = swarm_problem.error_scale
        histories = scale * np.array(self.swarm.history), scale * np.array(stage.polish_history)
        scores = {name: scale * float(error) for name, error in stage.scores.items()}
        validation = stage.validation or fit_validation_network(
            problem.subsample(sizes.polish, seed), networks[0]
        )
        return SearchResult(network, *histories, scores, diagnostics, *validation)

    def run_swarm(
        self, problem: Problem, sizes: SampleSizes, plain_layer: Layers, time_fraction: float
    ) -> float:
        """Run the remaining iterations, and return the α of the fitness."""
        swarm, (space, parameters, alpha, _, precision, patience) = self.swarm, self.settings
        sample, screening = problem.subsample(sizes.fitness, swarm.seed), None
        if sizes.screening:
            screening = build_screening_problem(problem, sizes.screening, swarm.seed)
        if isinstance(alpha, str):
            alpha = sample.fit(plain_layer, alpha).alpha
        evaluator = SwarmEvaluator(sample, screening, space, alpha, precision == "auto")
        objective = f"rows={sizes.fitness} screening_rows={sizes.screening} alpha={alpha!r}"
        objective += "" if problem.subtracted_term is None else " out-of-fold residuals"
        if not swarm.history:
            widest = max(space.widths), space.activations
            swarm.precision = select_initial_precision(precision, sample.source, *widest)
        elif objective != self.stored_objective:
            evaluator.rescore_personal_bests(swarm)
        step_count = parameters.n_iter - swarm.iteration
        stage = self.monitor.open_stage("swarm", step_count, time_fraction, problem.error_scale)
        with stage as report_error:
            while swarm.iteration < parameters.n_iter and not swarm.has_stalled(patience):
                if swarm.history:
                    update_positions(swarm, space, parameters)
                evaluator.evaluate_swarm(swarm)
                if self.checkpoint is not None:
                    self.checkpoint.save(swarm, objective)
                if not report_error(swarm.history[-1]):
                    break
        return alpha

    def rescore_top_candidates(
        self, problem: Problem, sizes: SampleSizes, alpha: float, member_count: int
    ) -> StageResult:
        """Select the best `member_count` layers, in float64 and on a larger row sample."""
        swarm, space = self.swarm, self.settings.space
        is_exact = swarm.precision == "float64" and sizes.fitness == problem.source.row_count
        candidate_count = max(member_count, 1 if is_exact else TOP_CANDIDATE_COUNT)
        top_candidates = swarm.best_errors.argsort(kind="stable")[:candidate_count]
        plain = space.draw_plain_position(swarm.seed)
        positions = np.vstack([swarm.best_positions[top_candidates], plain])
        sample = problem.subsample(RESCORING_ROW_FACTOR * sizes.fitness, swarm.seed)
        errors = FitnessEvaluator(sample, space, alpha, "float64", max_cached_bytes=0)(positions)
        ranked = positions[errors.argsort(kind="stable")[:member_count]]
        template = space.decode_layer(ranked[0])
        members = [(space.decode_layer(x, template), self.settings.alpha) for x in ranked]
        scores = {"elm": errors[-1], "swarm": errors.min()}
        return StageResult(members, scores, classify_convergence(swarm.history), [], None)

    def damp_linear_term(self, sizes: SampleSizes, layer: Layers, alpha: float) -> None:
        """Damp the linear term if an ELM with `layer` alone validates better than it."""
        if (term := self.problem.linear_term) is None:
            return
        row_count = max(
            RESCORING_ROW_FACTOR * sizes.fitness, MIN_ROWS_PER_FEATURE * layer.feature_count
        )
        sample = self.problem.subsample(row_count, self.swarm.seed)
        polisher = Polisher(sample, None, alpha, "float64", 0, False)
        if polisher.score_published_elm(layer, alpha) < polisher.score_linear_term(layer):
            self.problem = self.problem._replace(linear_term=term.damp())

    def polish_members(
        self, sizes: SampleSizes, plain: Layers, best: Layers, alpha: float, member_count: int
    ) -> StageResult:
        """Polish `best` and `member_count - 1` random layers, each with its own hold-out."""
        monitor, settings, seed = self.monitor, self.settings, self.swarm.seed
        problem, minibatch_problem = self.problem.subsample(sizes.polish, seed), None
        if row_count := count_minibatch_rows(self.problem.source):
            minibatch_problem = self.problem.subsample(row_count, seed)
        architecture = best.n_hidden, [best.activation]
        precision = select_initial_precision(settings.precision, problem.source, *architecture)
        build_polisher = partial(Polisher, problem, minibatch_problem, settings.alpha, precision)
        for index in range(member_count):
            polisher, layer = build_polisher(index, is_ensemble_member=member_count > 1), best
            if index:
                weights = draw_random_weights(seed, best.feature_count, best.n_hidden, index)
                layer = best._replace(weights=MEMBER_WEIGHT_SCALE * weights[np.newaxis])
            start, time_fraction = polisher.score_layer(layer, alpha), 1 / (member_count - index)
            with monitor.open_stage(
                "polish", polisher.max_report_count, time_fraction, problem.error_scale
            ) as report_error:
                result = polisher.run(start, seed + index, report_error)
            network, _, error = result.validated
            if index == 0:
                scores = {
                    "elm": polisher.score_published_elm(plain, alpha),
                    "swarm": polisher.score_published_elm(best, alpha),
                    "polish": error,
                }
                convergence = classify_polish_convergence(result, monitor.is_stage_interrupted)
                validation = network, polisher.split
                stage = StageResult([], scores, convergence, result.history, validation)
            max_error = MAX_INTERRUPTED_ERROR_RATIO * scores["polish"]
            if not (monitor.is_stage_interrupted and error > max_error):
                stage.members.append((result.layer, result.alpha))
            if monitor.is_finished:
                break
        return stage


def average_networks(networks: list[Network]) -> Network:
    """Return the mean of `networks` as one network with all their hidden nodes."""
    weights = np.concatenate([network.layer.weights for network in networks], axis=2)
    intercept = sum(network.coef[:, :1] for network in networks)
    coef = np.hstack([intercept, *(network.coef[:, 1:] for network in networks)]) / len(networks)
    return networks[0]._replace(layer=Layers(weights, networks[0].layer.activation), coef=coef)
