"""Mesh labeling with patches and a recursive network (Lindsey, after Socher et al.)."""
