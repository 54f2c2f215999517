"""The stdout and stderr of runs, on disk and within limits."""
