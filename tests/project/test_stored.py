"""What 0.2.0 wrote with `torch.save`, each with an input and the results that it gave then."""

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
