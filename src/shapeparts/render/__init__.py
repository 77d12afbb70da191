"""Pictures, with no display and no OpenGL."""
