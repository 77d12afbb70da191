"""Operations on the features of sparse voxel grids."""
