"""Geometry processing on arrays: voxelization, surface sampling, remeshing and pose estimation."""
