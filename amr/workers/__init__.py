"""Where plain functions run: a thread, a process pool or a Dask cluster."""
