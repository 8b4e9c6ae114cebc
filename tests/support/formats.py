"""The interchange formats that can be both written and read, in each of their versions and layouts."""

from typing import Any, NamedTuple


class FormatVariant(NamedTuple):
    """One way to write a scene.

    Attributes:
        file_name: A relative output path that selects the format.
        save_options: The keywords for `sio.save`.
        max_sh_degree: The highest SH degree that the file stores.
        min_psnr: The lowest acceptable PSNR, in dB, of a random test scene after a round trip.
    """

    file_name: str
    save_options: dict[str, Any]
    max_sh_degree: int
    min_psnr: float


FORMAT_VARIANTS = {
    "spz 2": FormatVariant("scene.spz", {"version": 2}, max_sh_degree=4, min_psnr=33),
    "spz 3": FormatVariant("scene.spz", {}, max_sh_degree=4, min_psnr=34),
    "spz 4": FormatVariant("scene.spz", {"version": 4}, max_sh_degree=4, min_psnr=34),
    "sog 2": FormatVariant("scene.sog", {}, max_sh_degree=3, min_psnr=48),
    "sog 3": FormatVariant("scene.sog", {"version": 3}, max_sh_degree=4, min_psnr=45),
    "unbundled sog": FormatVariant("unbundled/meta.json", {}, max_sh_degree=3, min_psnr=48),
    "compressed ply": FormatVariant("scene.compressed.ply", {}, max_sh_degree=3, min_psnr=42),
    "splat": FormatVariant("scene.splat", {}, max_sh_degree=0, min_psnr=45),
    "glb": FormatVariant("scene.glb", {}, max_sh_degree=3, min_psnr=90),
    "gltf": FormatVariant("scene.gltf", {}, max_sh_degree=3, min_psnr=90),
    "glb with spz": FormatVariant("scene.glb", {"spz_inside": True}, max_sh_degree=3, min_psnr=33),
    "usdc": FormatVariant("scene.usdc", {}, max_sh_degree=4, min_psnr=90),
    "usda": FormatVariant("scene.usda", {}, max_sh_degree=4, min_psnr=90),
    "usdz": FormatVariant("scene.usdz", {}, max_sh_degree=4, min_psnr=90),
}
