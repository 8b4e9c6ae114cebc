"""The limits on quality and size that a compressed file must meet."""

from dataclasses import dataclass

from pysplatio.runtime.errors import UsageError, check_positive_integer
from pysplatio.scene.editing import check_sh_degree

DEFAULT_PSNR_DB = 42.0
MIN_TARGET_PSNR_DB = 10
MAX_TARGET_PSNR_DB = 80


def convert_psnr_to_mse(psnr: float) -> float:
    """Return the mean squared error that has a PSNR of `psnr` dB, for values in [0, 1]."""
    return 10 ** (-psnr / 10)


@dataclass(frozen=True)
class CompressionTargets:
    """The limits for one file. Each may be None; with none at all, the PSNR must be at least `DEFAULT_PSNR_DB`.

    Attributes:
        min_psnr: The minimum mean PSNR of each main view set, in dB.
        max_bytes: The maximum size of the file.
        max_count: The maximum number of Gaussians.
        max_sh_degree: The maximum SH degree.
        sufficient_psnr: The PSNR in dB beyond which no bits are spent, if only the count or the degree is limited.
            Unlike `min_psnr`, it does not have to be reached.
    """

    min_psnr: float | None = None
    max_bytes: int | None = None
    max_count: int | None = None
    max_sh_degree: int | None = None
    sufficient_psnr: float = DEFAULT_PSNR_DB

    def __post_init__(self) -> None:
        if self.min_psnr is not None and not MIN_TARGET_PSNR_DB <= self.min_psnr <= MAX_TARGET_PSNR_DB:
            raise UsageError(f"psnr must be in [{MIN_TARGET_PSNR_DB}, {MAX_TARGET_PSNR_DB}] dB, got {self.min_psnr}")
        check_positive_integer(self.max_bytes, "size")
        check_positive_integer(self.max_count, "count")
        check_sh_degree(self.max_sh_degree or 0)

    @property
    def limits_count_or_degree(self) -> bool:
        """Whether the number of Gaussians or the SH degree is limited."""
        return self.max_count is not None or self.max_sh_degree is not None
