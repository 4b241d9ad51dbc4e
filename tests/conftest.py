import argparse
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bench.datasets.regression import DATA_DIRECTORY
from fastelm.cli import main, options
from fastelm.tabular.split import split_dataset


@pytest.fixture
def frame():
    """A clean table: three numeric features, a text one, and the target last."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "flow": rng.uniform(-2, 2, 120).round(2),
            "load": rng.uniform(500, 90_000, 120).round(1),
            "site": rng.choice(["north side", "south", "east"], 120),
            "count": rng.integers(0, 50, 120),
        }
    )
    output = np.sin(rows["flow"]) + rows["load"] / 50_000 + (rows["site"] == "south")
    return rows.assign(output=output.round(4))


@pytest.fixture
def read():
    """Read a table as `fastelm fit` does, with every row a training row."""

    def read(*argv):
        parser = argparse.ArgumentParser()
        options.add_experiment_options(parser)
        dataset = options.read_dataset(parser.parse_args([str(argument) for argument in argv]))
        split = split_dataset(dataset, "random", 0, seed=0)
        return SimpleNamespace(
            X=split.train.X,
            y=split.train.y,
            features=split.encoding.names,
            targets=dataset.targets,
            excluded=dataset.excluded,
            imputed_counts=split.imputed_counts,
            missing_target_count=split.missing_target_count,
            notes="\n".join(dataset.table.notes),
        )

    return read


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""

    class Command:
        def run(self, *argv):
            code = main([str(word) for word in argv])
            out, err = capsys.readouterr()
            return SimpleNamespace(code=code, out=out, err=err)

        def __call__(self, *argv):
            result = self.run(*argv)
            assert result.code == 0, result.err
            return result

        def json(self, *argv):
            return json.loads(self(*argv, "--json").out)

        def error(self, *argv):
            result = self.run(*argv)
            assert (result.code, result.out, result.err.count("\n")) == (1, "", 1), result
            return result.err

    return Command()


@pytest.fixture(scope="session")
def data_dir():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("the public data sets are absent: set FASTELM_DATA to their directory")
    return DATA_DIRECTORY
