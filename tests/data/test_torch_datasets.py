"""PyTorch's Datasets as rows."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import elsewhere as ew
from elsewhere.data.torch_datasets import unlabelled

X = torch.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize("tensors", [(X,), (X, torch.zeros(4))], ids=["alone", "with-labels"])
def test_a_dataset_to_predict_for_needs_no_labels(tensors):
    assert np.array_equal(unlabelled(TensorDataset(*tensors))[:], X)


def test_a_dataset_to_train_on_needs_labels():
    with pytest.raises(ew.InputError, match="pair"):
        ew.read({"a": TensorDataset(X), "b": TensorDataset(X)})
