import pytest

from sonant.backends import open_backend
from sonant.errors import InputError


@pytest.mark.parametrize(
    ("device", "advice"),
    [
        ("CPU", "did you mean cpu"),
        ("mps", "did you mean mlx"),
        ("cuda:1", "CUDA_VISIBLE_DEVICES"),
        (0, "choose from auto"),
    ],
)
def test_an_unknown_device_gets_advice(device, advice):
    with pytest.raises(InputError, match=advice):
        open_backend(device, 1)
