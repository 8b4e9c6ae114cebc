"""glTF and GLB files with the KHR_gaussian_splatting extension, which store Gaussians as accessors or as SPZ."""
