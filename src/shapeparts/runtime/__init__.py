"""Threads, processes, Dask, the cache and atomic writes."""
