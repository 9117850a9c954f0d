"""Where released pickles look for a pipeline's kept steps."""

from emcm_plugin.models.cloning import _KeptStep

__all__ = ["_KeptStep"]
