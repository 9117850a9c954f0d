"""Many models at once: bootstrap members, and their predictions."""

from emcm_plugin.committee.bootstrap import bootstrap_committee

__all__ = ["bootstrap_committee"]  # released pickles name it here
