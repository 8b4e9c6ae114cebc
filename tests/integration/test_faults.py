"""A command that is killed while it writes leaves either the old output or the new one."""

import pytest

from tests.support.crash_consistency import OVERWRITING_COMMANDS, count_kill_outcomes


@pytest.mark.parametrize(
    "command_name",
    [
        "splatio_in_place",
        pytest.param("sog_directory", marks=pytest.mark.slow),
        pytest.param("frame_directory", marks=pytest.mark.slow),
    ],
)
def test_killed_command_leaves_the_old_or_the_new_output(command_name, tmp_path):
    outcomes = count_kill_outcomes(OVERWRITING_COMMANDS[command_name], kill_count=2, directory=tmp_path)
    assert "neither" not in outcomes
