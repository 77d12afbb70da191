"""The safetensors container of a model."""

import numpy as np
import pytest

from shapeparts import InputError
from shapeparts.io.model_file import FORMAT, check_replaceable, encode_model, read_model


def test_settings_and_arrays_survive_a_round_trip(tmp_path):
    path = tmp_path / "a.model"
    path.write_bytes(encode_model({"parts": ["é"]}, {"weights": np.arange(3.0)}))
    settings, arrays = read_model(path)
    assert settings == {"parts": ["é"]}
    assert arrays["weights"].tolist() == [0, 1, 2]
    assert arrays["weights"].flags.writeable


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_model({"format": FORMAT + 1}, {"weights": np.zeros(3)}), "later shapeparts"),
        (encode_model({}, {"weights": np.zeros(3)})[:-1], "damaged"),
        (b"shape,arm\n", "not a shapeparts model"),
    ],
    ids=["later_format", "truncated", "other_type"],
)
def test_unreadable_model_is_rejected(tmp_path, content, message):
    path = tmp_path / "a.model"
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_model(path)


def test_model_may_replace_only_a_model(tmp_path):
    path = tmp_path / "a.model"
    path.write_bytes(encode_model({}, {"weights": np.zeros(3)}))
    check_replaceable(path)
    path.write_text("shape,arm\n")
    with pytest.raises(InputError, match="will not be overwritten"):
        check_replaceable(path)
    with pytest.raises(InputError, match="is a directory"):
        check_replaceable(tmp_path)
    with pytest.raises(InputError, match="not a writable directory"):
        check_replaceable(path / "b.model")
