"""The warning for camera files with lens distortion, which the pinhole `Camera` cannot represent."""

from pysplatio.runtime.log import log_warning


def warn_distortion_ignored() -> None:
    """Log that the distortion coefficients of the cameras were dropped."""
    log_warning("the lens distortion of the cameras is ignored, so rendered images will match undistorted photos")
