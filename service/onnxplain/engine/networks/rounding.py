"""Hold the allowance for float32 against onnxruntime.

A unit's `rounding` covers one dot product. An exporter may spell a unit's sum in several steps, as with batch
normalisation, and terms that cancel between the steps then lose more than their merged weights show.
"""

import numpy as np

from onnxplain.contract.base import Label
from onnxplain.engine.model.form.bodies import Network
from onnxplain.engine.model.model import Model
from onnxplain.engine.networks.intervals import rounding_at
from onnxplain.engine.networks.softmax import body_and_link
from onnxplain.engine.networks.units import Units, has_bounds, units_of

_SAFETY = 8
_WIDENINGS = 2.0 ** np.arange(8)


def checked_units(model: Model, label: Label | None) -> Units | None:
    """Return the network before a class's link, allowing for many times the rounding that the probe rows show.

    Return None if there is no such network, its units have no bounds, or it rounds too much.
    """
    function, link = model.cached(body_and_link, label)
    network = function.body
    if not isinstance(network, Network) or not has_bounds(network):
        return None
    columns = function.preprocess(model.probes).astype(np.float64)
    units = units_of(network, columns.shape[1])
    sums = network.predict(columns)[None]
    rounding = rounding_at(units, columns)
    outputs = model.function(model.decision_scale, label).predict(model.probes)
    for widening in _WIDENINGS:
        low, high = link.bounds(sums - widening / _SAFETY * rounding, sums + widening / _SAFETY * rounding)
        if not ((outputs < low) | (outputs > high))[np.isfinite(sums[0] + rounding)].any():
            return units._replace(rounding=widening * units.rounding)
    return None
