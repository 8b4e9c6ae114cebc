import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode


@pytest.mark.parametrize(
    "text",
    [
        "dataset_type = blender\nwhite_bkgd = True\nN_importance = 192\n",
        "\ufeff# a run\r\nN_IMPORTANCE:192.0  ; fewer\r\n--white_bkgd\r\n\r\nDataset_Type = 'Blender'",
    ],
    ids=["generated", "hand-edited"],
)
def test_key_value_config_is_read_without_warnings(keras_run_directory, text, caplog):
    (keras_run_directory / "config.txt").write_bytes(text.encode())
    field = sio.load(keras_run_directory).field
    assert field.sampling == sio.Sampling(2, 6, (64, 192), by_depth=True)
    assert field.background == (1, 1, 1)
    assert not caplog.messages


def test_error_for_invalid_number_names_the_key_file_and_value(keras_run_directory):
    (keras_run_directory / "config.txt").write_text("expname = a\nN_samples = many")
    with pytest.raises(sio.FileError, match=r"N_samples in config\.txt.*many") as raised:
        sio.load(keras_run_directory)
    assert raised.value.code == ErrorCode.INVALID_CONTENT


def test_empty_config_is_rejected_instead_of_using_defaults(keras_run_directory):
    (keras_run_directory / "args.txt").write_text("\n")
    with pytest.raises(sio.FileError, match=r"args\.txt") as raised:
        sio.load(keras_run_directory)
    assert raised.value.code == ErrorCode.CORRUPT_FILE
