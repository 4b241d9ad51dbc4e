"""Column types, column roles and missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastelm.tabular.readers import TableReader


def test_dates_identifiers_and_empty_columns_are_excluded(frame, read):
    extra = pd.DataFrame(
        {
            "n": np.arange(1, 121),
            "sample_id": np.random.default_rng(0).permutation(9000)[:120],
            "day": pd.date_range("2024-01-01", periods=120).strftime("%d/%m/%Y"),
            "tag": [f"S-{n}" for n in range(120)],
            "spare": np.nan,
        }
    )
    extra.join(frame).to_csv("t.csv", index=False)
    table = read("t.csv")
    assert (table.features, list(table.excluded)) == (list(frame)[:-1], list(extra))
    assert read("t.csv", "--numeric", "n", "--drop", "load").features == [
        "n",
        "flow",
        "site",
        "count",
    ]


def test_counter_is_a_feature_if_it_is_the_only_one(read):
    pd.DataFrame({"x": range(1, 21), "y": np.sin(range(20))}).to_csv("t.csv", index=False)
    assert read("t.csv").features == ["x"]


def test_targets_by_name_or_position(frame, read):
    frame.to_csv("t.csv", index=False)
    table = read("t.csv", "--target", "1", "--target", "OUTPUT")
    assert_array_equal(table.y, frame[["flow", "output"]])
    with pytest.raises(ValueError, match="no column 'flux'; the columns are 'flow', 'load'"):
        read("t.csv", "--target", "flux")
    with pytest.raises(ValueError, match=r"'site' is not numeric.*`classify`"):
        read("t.csv", "--target", "site")


def test_numbered_outputs_are_all_targets(frame, read):
    frame.rename(columns={"count": "y1", "output": "y2"}).to_csv("t.csv", index=False)
    assert read("t.csv").targets == ["y1", "y2"]


def test_missing_cells_are_imputed(frame, read):
    incomplete = frame.astype(object)
    incomplete.loc[:3, "flow"] = ["", "NA", "?", "broken"]
    incomplete.loc[5, ["site", "count"]] = None
    incomplete.loc[118:, ["load", "output"]] = None
    incomplete.to_csv("t.csv", index=False)
    table = read("t.csv", "--missing", "broken")
    assert (table.imputed_counts, table.missing_target_count) == (
        {"flow": 4, "site": 1, "count": 1},
        2,
    )
    assert_allclose(table.X[:4, 0], frame["flow"][4:118].mean())


def test_code_needs_two_columns_or_the_missing_option(frame, read):
    frame.loc[3, "load"] = -999
    frame.to_csv("one.csv", index=False)
    assert "`missing=-999`" in read("one.csv").notes
    assert read("one.csv", "--missing=-999").imputed_counts == {"load": 1}
    frame.loc[7, "count"] = -999
    frame.to_csv("two.csv", index=False)
    assert read("two.csv").imputed_counts == {"load": 1, "count": 1}


def test_a_code_far_below_other_negatives_is_noted(frame, read):
    frame["output"] -= frame["output"].median()
    frame.loc[3, "output"] = -9999
    frame.to_csv("t.csv", index=False)
    assert "`missing=-9999`" in read("t.csv").notes


def test_negative_levels_are_not_codes(read):
    levels = np.random.default_rng(0).choice([-100, 0, 100], (40, 3))
    pd.DataFrame(levels, columns=list("abc")).to_csv("t.csv", index=False)
    assert_array_equal(read("t.csv").X, levels[:, :2])


def test_numbers_as_categories(frame, read):
    frame.assign(count=frame["count"] % 4).to_csv("t.csv", index=False)
    assert read("t.csv", "--categorical", "count").X.shape == (120, 2 + 3 + 4)


@pytest.mark.parametrize(
    ("name", "arguments", "rows", "features", "targets"),
    [
        ("winequality-red.csv", [], 1599, 11, ["quality"]),
        ("yacht_data.txt", [], 308, 6, ["column7"]),
        ("数据集.xlsx", [], 900, 7, ["青霉素浓度"]),
        ("ENB2012_data.xlsx", [], 768, 8, ["Y1", "Y2"]),
        ("AirQualityUCI.csv", [], 299, 12, ["AH"]),
        ("auto-mpg.data", ["--target", "1"], 398, 7, ["column1"]),
        ("housing.csv", ["--target", "median_house_value"], 299, 9, ["median_house_value"]),
        ("hour.csv", [], 299, 14, ["cnt"]),
    ],
)
def test_published_files(name, arguments, rows, features, targets, read, data_dir):
    table = read(data_dir / "as-saved" / name, *arguments)
    assert (len(table.y), len(table.features), table.targets) == (rows, features, targets)


def test_published_missing_tokens(read, data_dir):
    air = read(data_dir / "as-saved/AirQualityUCI.csv")
    assert air.X[0, 0] == 2.6
    assert air.X.min() > 0
    assert read(data_dir / "as-saved/auto-mpg.data", "--target", "1").imputed_counts == {
        "column4": 6
    }


@pytest.mark.parametrize(
    ("name", "row_count", "feature_count", "text_count", "class_count"),
    [
        ("autos", 205, 25, 10, 6),
        ("vehicle", 846, 18, 0, 4),
        ("credit_g", 1000, 20, 13, 2),
        ("segment", 2310, 19, 0, 7),
        ("sick", 3772, 28, 22, 2),  # one of its 29 columns is empty
        ("letter", 20_000, 16, 0, 26),
    ],
)
def test_published_classification_sets(
    name, row_count, feature_count, text_count, class_count, read, data_dir
):
    path = data_dir / f"classification/{name}.csv.gz"
    table, expected = read(path, "--task", "classify"), pd.read_csv(path)
    assert (len(table.y), len(table.features)) == (row_count, feature_count)
    assert_array_equal(table.y, expected["target"])
    assert len(set(table.y)) == class_count
    text_columns = expected[table.features].select_dtypes("str")
    assert text_columns.shape[1] == text_count
    assert table.X.shape[1] == feature_count - text_count + text_columns.nunique().sum()


def test_published_numeric_sets_equal_pandas(read, data_dir):
    paths = [*data_dir.glob("regression/*"), *data_dir.glob("switching/*")]
    assert paths
    for path in paths:
        expected = pd.read_csv(path, engine="pyarrow").select_dtypes("number")
        table = read(path, "--target", expected.columns[-1])
        assert set(table.excluded) <= {"country", "id1"}, path
        assert_array_equal(table.X, expected[table.features], err_msg=str(path))
        assert_array_equal(table.y, expected.iloc[:, -1], err_msg=str(path))


@pytest.mark.parametrize("label", ["Na", "NA", "None", "null", "N/A", "Nan", "-"])
def test_missing_token_of_numbers_is_a_label_in_text(label, frame, read):
    frame["site"] = frame["site"].replace("south", label)
    frame.to_csv("t.csv", index=False)
    assert_array_equal(read("t.csv").X[:, 2:5], pd.get_dummies(frame["site"]))
    table = read("t.csv", "--task", "classify", "--target", "site")
    assert_array_equal(table.y, frame["site"])
    assert f"`missing={label}`" in table.notes


def test_missing_option_matches_labels_exactly(frame, read):
    frame.assign(site=["K", "Na", "NA"] * 40).to_csv("t.csv", index=False)
    table = read("t.csv", "--task", "classify", "--target", "site", "--missing", "NA")
    assert (set(table.y), table.missing_target_count) == ({"K", "Na"}, 40)


@pytest.mark.parametrize(
    ("token", "arguments"),
    [
        *((token, []) for token in ("-", "--", "–", ".", "None", "na", "1.#IND")),
        *((token, ["--missing", "inf"]) for token in ("inf", "-Inf", "Infinity")),
    ],
)
def test_missing_tokens_among_numbers(token, arguments, frame, read):
    frame = frame.astype(object)
    frame.loc[[0, 9], "flow"] = token
    frame.loc[1, "flow"] = "—"
    frame.to_csv("t.csv", index=False)
    table = read("t.csv", *arguments)
    assert (len(table.y), table.imputed_counts) == (120, {"flow": 3})


def test_missing_option_applies_to_typed_numbers(frame, read):
    frame.loc[:1, "flow"] = np.inf, -999.9
    frame.astype({"flow": "float32"}).to_parquet("t.parquet")
    assert read("t.parquet", "--missing", "inf", "--missing=-999.9").imputed_counts == {"flow": 2}


@pytest.mark.parametrize("code", [8888, 999, 9999.99, 99999, -9999, -200, 32767, 1e30])
def test_code_in_two_columns_is_missing(code, frame, read):
    frame = frame.astype({"count": float})
    frame.loc[::20, "flow"] = frame.loc[5::20, "count"] = code
    frame.to_csv("t.csv", index=False)
    table = read("t.csv")
    assert table.imputed_counts == {"flow": 6, "count": 6}
    assert f"{code:.10g} was read as missing" in table.notes
    assert read("t.csv", "--missing", "NaN").imputed_counts == {}


def test_recurring_codes_in_one_column_are_missing(frame, read):
    frame.loc[::20, "output"], frame.loc[1::20, "output"] = 8888, 9999
    frame.to_csv("t.csv", index=False)
    assert read("t.csv").missing_target_count == 12


def test_code_is_data_in_a_column_whose_range_includes_it(frame, read):
    frame.loc[:5, ["flow", "count", "load"]] = 8888
    frame.to_csv("t.csv", index=False)
    assert read("t.csv").imputed_counts == {"flow": 6, "count": 6}


def test_code_after_the_first_batch_is_found(frame, read, monkeypatch):
    monkeypatch.setattr(TableReader, "get_batch_row_count", lambda *_: 40)
    frame.loc[100:, ["flow", "count"]] = 8888
    frame.to_parquet("t.parquet")
    assert read("t.parquet").imputed_counts == {"flow": 20, "count": 20}


def test_saturated_and_heavy_tailed_columns_have_no_codes(read):
    rng = np.random.default_rng(0)
    saturated = rng.normal(900, 100, (300, 2)).round().clip(max=999)
    np.save("t.npy", np.hstack([saturated, rng.lognormal(3, 3, (300, 20)).round()]))
    table = read("t.npy")
    assert (table.imputed_counts, table.missing_target_count) == ({}, 0)


@pytest.mark.parametrize(
    "labels",
    [["<100", "<100", "100<=X<500", ">=500"], ["<0", ">0"], ["0", "1", "2", "3+"], ["2", "more"]],
)
def test_recurring_range_labels_are_categories(labels, frame, read):
    frame["site"] = np.resize(labels, 120)
    frame.to_csv("t.csv", index=False)
    assert_array_equal(read("t.csv").X[:, 2:-1], pd.get_dummies(frame["site"]))


def test_censored_measurements_are_rejected(frame, read):
    frame.assign(flow=frame["flow"].astype(str).where(frame["flow"] > 0.5, "<0.5")).to_csv("t.csv")
    with pytest.raises(ValueError, match=r"column 'flow': '<0\.5'"):
        read("t.csv")


def test_labels_that_differ_in_case_are_reported(frame, read):
    frame.loc[3, "site"] = "South"
    frame.to_csv("t.csv", index=False)
    assert "'South' and 'south' are read as different labels" in read("t.csv").notes
