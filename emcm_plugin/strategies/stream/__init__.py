"""StreamSampler, which decides on rows as they arrive. Start with `sampler.py`."""
