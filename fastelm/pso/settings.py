"""The settings that determine the trajectory of a search."""

from typing import NamedTuple

from fastelm.pso.search_space import SearchSpace
from fastelm.pso.swarm import SwarmParameters

ROWS_PER_NODE, MIN_SAMPLE_ROWS = 64, 6000
ROWS_PER_NODE_BEFORE_POLISH, MIN_SAMPLE_ROWS_BEFORE_POLISH = 16, 600
SCREENING_DIVISOR, MIN_SCREENING_ROWS_PER_NODE = 4, 4
POLISH_ROWS_PER_NODE, MIN_POLISH_ROWS = 100, 100_000


class SampleSizes(NamedTuple):
    """The approximate number of rows that each stage reads."""

    fitness: int
    screening: int  # 0 without racing
    polish: int


class SearchSettings(NamedTuple):
    """The estimator parameters of the same names, as plain Python values."""

    space: SearchSpace
    swarm_parameters: SwarmParameters
    alpha: float | str
    search_rows: int | str | None
    precision: str
    patience: int | None

    def select_sample_sizes(self, row_count: int, polish: bool) -> SampleSizes:
        """Apply `search_rows` to a data set of `row_count` rows."""
        width = max(self.space.widths)
        polish_rows = max(POLISH_ROWS_PER_NODE * width, MIN_POLISH_ROWS)
        if not isinstance(self.search_rows, str):
            fitness_rows = min(self.search_rows or row_count, row_count)
            return SampleSizes(fitness_rows, 0, max(polish_rows, 4 * fitness_rows))
        requested = max(ROWS_PER_NODE * width, MIN_SAMPLE_ROWS)
        if polish:
            requested = max(ROWS_PER_NODE_BEFORE_POLISH * width, MIN_SAMPLE_ROWS_BEFORE_POLISH)
        fitness_rows = requested if row_count > 1.25 * requested else row_count
        screening_rows = max(fitness_rows // SCREENING_DIVISOR, MIN_SCREENING_ROWS_PER_NODE * width)
        # Without the polish, a small data set gets the published algorithm with no shortcut.
        uses_racing = (polish or fitness_rows < row_count) and 2 * screening_rows <= fitness_rows
        return SampleSizes(fitness_rows, screening_rows if uses_racing else 0, polish_rows)
