"""What earlier releases wrote with `torch.save`. Those of 0.2.0 hold an input, and the results that it gave then."""

import pandas as pd
import torch

import demitasse as dt
from tests.pictures import STORED


def test_pickles_and_state_dicts_of_the_modules_load():
    stored = torch.load(STORED / "modules-0.2.0.pt", weights_only=False)
    stored["modules"].load_state_dict(stored["state_dict"])
    torch.testing.assert_close([module(stored["x"]) for module in stored["modules"]], stored["results"])


def test_a_nets_state_dict_loads():
    stored = torch.load(STORED / "net-0.2.0.pt")
    net = dt.load(stored["prototxt"].encode()).requires_grad_(False)
    net.load_state_dict(stored["state_dict"])
    torch.testing.assert_close(net(stored["x"]), stored["results"])


def test_version_2_of_a_normalizers_state_dict_loads():
    norm = dt.nn.DataNormalizer(["center", "stdev", "range"])
    norm.load_state_dict(torch.load(STORED / "normalizer-2.pt"))  # Fitted on a = (1, 3) and b = (10, 50).
    assert norm(pd.DataFrame({"b": [30.0], "a": [5.0]})).to_dict("list") == {"b": [0.5], "a": [2.0]}
