"""Parameter counts, compared with those that real checkpoints are known to have."""

from pysplatio.converters.checkpoints.tcnn import TcnnGridConfig, TcnnMlpConfig


def make_default_grid_config(max_resolution):
    return TcnnGridConfig.from_resolution_range(
        level_count=16, features_per_level=2, log2_hashmap_size=19, base_resolution=16, max_resolution=max_resolution
    )


def test_default_grid_has_the_known_parameter_count():
    assert make_default_grid_config(max_resolution=2048).matches_parameter_count(12_196_240)


def test_snapshot_with_aabb_scale_4_and_alignment_8_has_the_known_parameter_count():
    density_mlp = TcnnMlpConfig(input_width=32, hidden_width=64, hidden_layer_count=1, output_width=16, alignment=8)
    color_mlp = TcnnMlpConfig(input_width=32, hidden_width=64, hidden_layer_count=2, output_width=3, alignment=8)
    grid_parameter_count = 13_084_640 - density_mlp.parameter_count - color_mlp.parameter_count
    assert make_default_grid_config(max_resolution=2048 * 4).matches_parameter_count(grid_parameter_count)


def test_nerfacto_mlps_have_the_known_parameter_counts():
    assert TcnnMlpConfig(input_width=32, hidden_width=64, hidden_layer_count=1, output_width=16).parameter_count == 3072
    assert TcnnMlpConfig(input_width=63, hidden_width=64, hidden_layer_count=2, output_width=3).parameter_count == 9216
