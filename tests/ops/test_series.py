"""DataNormalizer on tables and sequences, against pandas and scikit-learn's scalers."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import demitasse as dt
from tests.oracle import CPU_BACKENDS
from tests.processes import python

RANDOM = np.random.default_rng(0)
SCALES = [1, 1000, 0.01]
TRAIN, TEST = (pd.DataFrame(RANDOM.uniform(1, 3, (n, 3)) * SCALES, columns=list("abc")) for n in (200, 30))
TEST.index = pd.date_range("2024-01-01", periods=30)
STANDARD = ["center", "stdev"]
BY_PANDAS = {
    "log": np.log,
    "center": lambda table: table - table.mean(),
    "stdev": lambda table: table / table.std(ddof=0),
    "range": lambda table: (table - table.min()) / (table.max() - table.min()),
    "additive": pd.DataFrame.cumsum,
    "returns": lambda table: table.ffill().pct_change().fillna(0).where(table.notna()),
}


@pytest.fixture(params=CPU_BACKENDS)
def backend(request):
    with dt.use_backend(request.param):
        yield


def with_gaps(table):
    gaps = np.random.default_rng(1).random(table.shape) < 0.2
    gaps[:3, 0] = gaps[10:25, 1] = gaps[-1, 2] = True
    return table.mask(gaps)


def same(got, expected):
    pd.testing.assert_frame_equal(got, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("step", BY_PANDAS)
def test_a_step_on_a_table_is_pandas_own(step, gaps, backend):
    table = with_gaps(TEST) if gaps else TEST
    expected = BY_PANDAS[step](table)
    same(dt.data_normalize(table, step, ignore_nan=gaps), expected)
    same(dt.data_normalize(table["b"], step, ignore_nan=gaps).to_frame(), expected[["b"]])
    np.testing.assert_allclose(
        dt.data_normalize(table.to_numpy(), step, channel_axis=-1, ignore_nan=gaps), expected, atol=1e-12
    )


@pytest.mark.parametrize("step", BY_PANDAS)
def test_each_sequence_of_a_batch_is_a_table(step):
    tables = [TRAIN[:30], TEST]
    y = dt.data_normalize(torch.tensor(np.stack(tables)), step, channel_axis=-1)
    np.testing.assert_allclose(y, np.stack([BY_PANDAS[step](table) for table in tables]), atol=1e-12)


@pytest.mark.parametrize("step", BY_PANDAS)
def test_gaps_have_no_gradient_and_change_no_other(step, backend):
    x = torch.tensor(with_gaps(TEST)["b"].to_numpy(), requires_grad=True)
    present, dy = ~x.isnan(), torch.arange(30.0, dtype=torch.float64).cos()
    (dx,) = torch.autograd.grad(dt.data_normalize(x, step, ignore_nan=True), x, dy)
    torch.testing.assert_close(dx, torch.autograd.grad(dt.data_normalize(x[present], step), x, dy[present])[0])


def test_a_column_of_gaps_spoils_no_other(backend):
    table = TEST.assign(b=np.nan)
    for step in BY_PANDAS:
        same(dt.data_normalize(table, step, ignore_nan=True), BY_PANDAS[step](TEST).assign(b=np.nan))


def test_columns_of_other_types_are_converted_or_passed_through():
    table = pd.DataFrame({"n": pd.array([1, None, 5], "Int64"), "town": ["x", "y", "z"], "open": [True, False, True]})
    y = dt.data_normalize(table, "range", ignore_nan=True, ignore_channels=[1])
    same(y, table.assign(n=[0, np.nan, 1], open=[1.0, 0.0, 1.0]))
    with pytest.raises(TypeError, match=r"column 'town' .* ignore_channels=\[1\]"):
        dt.data_normalize(table, "range")


def test_pandas_is_not_imported_for_an_array():
    code = "import sys, numpy, demitasse as dt; dt.data_normalize(numpy.ones(3), 'log'); print('pandas' in sys.modules)"
    assert python("-c", code, DEMITASSE_BACKEND="reference") == "False"


def test_a_range_for_each_channel():
    y = dt.data_normalize(TEST, "range", input_range=(TRAIN.min(), TRAIN.max()))
    same(y, (TEST - TRAIN.min()) / (TRAIN.max() - TRAIN.min()))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("steps", "scaler"),
    [(STANDARD, StandardScaler()), ("stdev", StandardScaler(with_mean=False)), ("range", MinMaxScaler((-1, 2)))],
)
def test_fit_and_inverse_are_scikit_learns(steps, scaler, gaps, backend):
    train, test = (with_gaps(table) if gaps else table for table in (TRAIN.assign(c=5.0), TEST))
    norm = dt.nn.DataNormalizer(steps, output_range=(-1, 2), ignore_nan=gaps).fit(train)
    np.testing.assert_allclose(norm(test), scaler.fit(train).transform(test), rtol=1e-10)
    np.testing.assert_allclose(norm.inverse(test), scaler.inverse_transform(test), rtol=1e-10)
    np.testing.assert_allclose(norm(test[:1]), scaler.transform(test[:1]), rtol=1e-10)


def test_fit_is_by_channel_over_the_whole_batch():
    sequences = torch.tensor(TRAIN.to_numpy()).view(10, 20, 3)
    expected = StandardScaler().fit_transform(np.log(TRAIN)).reshape(10, 20, 3)
    norm = dt.nn.DataNormalizer(["log", *STANDARD], channel_axis=-1).fit(sequences)
    np.testing.assert_allclose(norm(sequences), expected, rtol=1e-10)
    norm = dt.nn.DataNormalizer(["log", *STANDARD]).fit(sequences.mT)
    np.testing.assert_allclose(norm(sequences.mT).mT, expected, rtol=1e-10)


@pytest.mark.parametrize(
    "steps", [["log", *STANDARD], ["range", "additive", "stdev"], ["center", "range"], []], ids=str
)
def test_inverse_undoes_the_steps(steps):
    norm = dt.nn.DataNormalizer(steps, ignore_nan=True, ignore_channels=[0]).fit(with_gaps(TRAIN))
    same(norm.inverse(norm(with_gaps(TEST))), with_gaps(TEST))


def test_inverse_takes_some_channels_and_passes_gradients():
    norm = dt.nn.DataNormalizer(["log", *STANDARD], channel_axis=-1).fit(TRAIN.to_numpy())
    y = norm(torch.tensor(TEST.to_numpy()))[:, 1:2].requires_grad_()
    np.testing.assert_allclose(norm.inverse(y, channels=1).detach(), TEST[["b"]])
    assert torch.autograd.gradcheck(lambda y: norm.inverse(y, channels=1), y)


def test_columns_are_matched_by_name():
    norm = dt.nn.DataNormalizer(STANDARD).fit(TRAIN)
    same(norm(TEST[["c", "a"]]), norm(TEST)[["c", "a"]])
    same(norm.inverse(norm(TEST)["b"]).to_frame(), TEST[["b"]])
    with pytest.raises(ValueError, match="column 'd' is not one of those"):
        norm(TEST.rename(columns={"c": "d"}))


def test_a_named_label_takes_its_own_columns_statistics():
    for across in (False, True):
        norm = dt.nn.DataNormalizer(STANDARD, across_data_and_label=across).fit(TRAIN)
        same(norm(TEST[["b", "a"]], TEST["b"])[1].to_frame(), norm(TEST)[["b"]])
    with pytest.raises(ValueError, match="must have the columns of x"):
        norm(TEST[["a", "b"]], TEST[["b", "c"]])
    norm.across_data_and_label = False
    same(norm(TEST[["a"]], TEST[["c"]])[1], norm(TEST)[["c"]])
    np.testing.assert_allclose(norm.inverse(norm(TEST)["c"].to_numpy(), channels="c"), TEST["c"])


def test_statistics_in_a_series_are_matched_by_name():
    table, given = TEST[["c", "a"]], {"input_mean": TRAIN.mean(), "input_range": (TRAIN.min(), TRAIN.max())}
    expected = ((TEST - TRAIN.mean() - TRAIN.min()) / (TRAIN.max() - TRAIN.min()))[["c", "a"]]
    same(dt.data_normalize(table, ["center", "range"], **given), expected)
    same(dt.nn.DataNormalizer(["center", "range"], **given)(table), expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dt.nn.DataNormalizer("returns").fit(TRAIN).inverse(TEST), "'returns' cannot be undone"),
        (lambda: dt.nn.DataNormalizer(STANDARD).inverse(TEST), "'stdev' cannot be undone.* call fit first"),
        (lambda: dt.nn.DataNormalizer("center").fit(with_gaps(TRAIN)), "channel 'a' has NaN: pass ignore_nan=True"),
        (lambda: dt.nn.DataNormalizer(["log", "center"]).fit(TRAIN.assign(b=0.0)), "'b', after 'log', has infinite"),
        (lambda: dt.nn.DataNormalizer("range", ignore_nan=True).fit(TRAIN.assign(c=np.nan)), "'c' has no values"),
        (lambda: dt.nn.DataNormalizer("center").fit(TRAIN)(torch.ones(2, 3, 3)), "either of the last axes"),
        (lambda: dt.nn.DataNormalizer("center").fit(TRAIN)(TRAIN.iloc[0]), "is a row of the table"),
        (lambda: dt.nn.DataNormalizer("center").fit(TRAIN["a"])(TEST["b"]), "column 'b' is not one"),
        (lambda: dt.nn.DataNormalizer("center").fit(torch.ones(5))(torch.ones(1, 2, 5)), "the fit is for 1 channel,"),
        (lambda: dt.nn.DataNormalizer("center").fit(TRAIN[["a"]])(TEST[["a"]], TEST["b"]), "column 'b' is not one"),
        (lambda: dt.data_normalize(TEST, "center", input_mean=TRAIN[["a", "b"]].mean()), "column 'c' is not one"),
        (lambda: dt.nn.DataNormalizer("center").fit(TRAIN[:0]), "no values to fit on"),
        (lambda: dt.nn.DataNormalizer("center").fit(TRAIN)(torch.ones(2, 4, 5)), "the fit is for 3 channels"),
    ],
)
def test_what_cannot_be_fitted_or_undone_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_the_statistics_survive_saving_copying_and_half_precision():
    fitted, fresh = (torch.nn.Sequential(dt.nn.DataNormalizer([*STANDARD, "range"])) for _ in range(2))
    expected, file = fitted[0].fit(TRAIN)(TEST[["c", "b"]]), io.BytesIO()
    torch.save(fitted.half().state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for model in (fresh, fitted, copy.deepcopy(fitted), pickle.loads(pickle.dumps(fitted))):
        pd.testing.assert_frame_equal(model(TEST[["c", "b"]]), expected, check_exact=True)


def test_given_statistics_are_in_the_state_dict_too():
    norm = dt.nn.DataNormalizer("center", input_mean=0)
    norm.load_state_dict(dt.nn.DataNormalizer("center", input_mean=[1, 2, 3]).state_dict())
    assert norm(torch.zeros(1, 3)).tolist() == [[-1, -2, -3]]


def test_a_state_dict_of_other_steps_is_refused():
    fitted = dt.nn.DataNormalizer("center").fit(TRAIN)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*center_0"):
        dt.nn.DataNormalizer("range").load_state_dict(fitted.state_dict())
    with pytest.raises(RuntimeError, match=r"Missing key.*center_0"):
        fitted.load_state_dict(dt.nn.DataNormalizer("center").state_dict())
    with pytest.raises(RuntimeError, match=r"Missing key.*stdev_1"):
        dt.nn.DataNormalizer(STANDARD).load_state_dict(dict(fitted.state_dict()))


def test_a_fitted_module_compiles_and_exports():
    x = torch.tensor(TEST.to_numpy(np.float32))
    norm = dt.nn.DataNormalizer(["log", *STANDARD], channel_axis=-1, ignore_nan=True).fit(TRAIN)
    torch.testing.assert_close(torch.compile(norm, fullgraph=True, backend="aot_eager")(x), norm(x))
    torch.testing.assert_close(torch.export.export(norm, (x,)).module()(x), norm(x))
