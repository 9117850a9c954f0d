"""Place any rows in one space whose distances do not depend on the columns' units."""

from emcm_plugin.aliases import Table
from emcm_plugin.tables.coordinates import Encoder
from emcm_plugin.tables.scaling import Scaler, Unitless


class Space:
    """An encoder and a scaler, fitted once to what a model sees of some reference rows."""

    def __init__(self, reference: Table) -> None:
        self.encoder = Encoder(reference)
        self.scaler = Scaler(self.encoder(reference))

    def __call__(self, features: Table) -> Unitless:
        """Return one point for each row."""
        return self.scaler(self.encoder(features))
