"""The command as a process of its own, with some libraries made unimportable."""

import json
import subprocess
import sys
from pathlib import Path

import fastelm
from fastelm.cli import CLI_EXTRA

EXTRA_MODULES = [*CLI_EXTRA, "pandas"]


def run_without_modules(modules, *argv):
    """Run the command in a new process in which importing any of `modules` fails."""
    script = f"""if True:
        import sys
        sys.path.insert(0, {str(Path(fastelm.__file__).parents[1])!r})

        class ImportBlocker:
            def find_spec(self, name, *_):
                if name in {modules!r}:
                    raise ModuleNotFoundError(name, name=name)

        sys.meta_path.insert(0, ImportBlocker())
        import fastelm.__main__"""
    return subprocess.run([sys.executable, "-c", script, *argv], capture_output=True, text=True)


def test_help_does_not_import_numpy():
    result = run_without_modules(["numpy"], "fit", "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert "--n-particles" in result.stdout


def test_fit_names_the_missing_extra():
    result = run_without_modules(EXTRA_MODULES, "fit", "t.csv")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert 'pip install "fastelm[cli]"' in result.stderr


def test_demo_runs_without_extras_and_polish_reduces_error():
    result = run_without_modules(EXTRA_MODULES, "demo", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    rmse = {name: scores["rmse"] for name, scores in json.loads(result.stdout)["models"].items()}
    assert rmse["pso_elm"] <= min(0.286, 0.67 * rmse["elm"])
    assert rmse["pso_elm"] < rmse["swarm"] < rmse["linear"]


def test_predict_imports_neither_scikit_learn_nor_pandas(cli, frame):
    frame.to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--n-iter", "2", "-o", "m")
    arguments = ["predict", "m", "t.csv", "--interval", "0.9"]
    script = f"""if True:
        import sys
        sys.path.insert(0, {str(Path(fastelm.__file__).parents[1])!r})
        from fastelm.cli import main
        main()
        print(sys.modules.keys() & {{"sklearn", "pandas", "scipy.linalg"}}, file=sys.stderr)"""
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == (cli(*arguments).out, "set()\n")
