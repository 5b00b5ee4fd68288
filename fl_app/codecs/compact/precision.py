"""How finely to code a tensor. These are the encoder's choices, and may change freely.

*Power* is a mean square for each value. *Strain* is an update's power over that of the weights. It
is high early in training and at high learning rates, which is when errors cost accuracy.

An update that will be averaged is coded without bias, and its error is *noise*. An update whose
error is fed back, as on the downlink, is coded for the least error, and the rest arrives later.
"""

import math
from dataclasses import dataclass

import numpy as np

from fl_app.codecs.base import Job
from fl_app.codecs.layout import Array

# Each layer matters about as much as any other, so tensors below this size get finer steps.
# The constants below are those of a large tensor.
LARGE = 2**17
SIZE_EXPONENT = 0.4

# After averaging, noise has at most these shares of an update's power and of the weights' power.
NOISE_TO_UPDATE = 0.8
NOISE_TO_WEIGHTS = 0.0013
# The weights' limit does not go below this share of the update, or new layers would be exact.
LEAST_NOISE_TO_UPDATE = 0.05
# In a larger cohort, not every reply is counted on.
LARGEST_COHORT = 20
# The noise of an update that the receiver may judge by itself, as a share of its power.
LONE_NOISE = 1 / 16
# A sketch captures at most this many times the power that it misses.
HIGHEST_ODDS = 8
# Factors pay as long as they remove power for fewer bits than the sketch would need. That makes
# their squared step this multiple of the noise plus the power that they usually leave.
STEP_TO_NOISE = 8.0
USUAL_REST = 0.4

# The step of an update that is fed back, in multiples of its root mean square.
FED_BACK_STEP = 4.5
# The squared step is at most this share of the weights' power.
STEP_TO_WEIGHTS = 0.045
# That limit stops at this step, since finer factors would mostly carry the uplinks' noise. Small
# layers have little such noise. They need the limit most where they start at zero, as LoRA's do.
FINEST_STEP = 1.65
# A sketch brings the error down to these shares of the squared step and of the weights' power.
ERROR_TO_STEP = 0.2
ERROR_TO_WEIGHTS = 0.06
# The weights' limit does not go below this share of the update's power.
LEAST_ERROR_TO_UPDATE = 0.5
# It captures at least this share of its power, so that everything arrives in the end.
LEAST_CAPTURED = 0.05

# A model counts as deep more and more between these numbers of layers. It then gets these limits.
SHALLOW, DEEP = 4, 12
# Clients learn again what a download leaves out, which slows a deep model down.
DEEP_STEP = 3.5
# With that step, the limit by the weights may be looser.
DEEP_STEP_TO_WEIGHTS, DEEP_FINEST_STEP = 0.12, 2.0
# Downloads leave out most of the noise, so no client mends it. It adds up in the server's model.
DEEP_NOISE_TO_UPDATE = 0.2


@dataclass(frozen=True)
class Precision:
    quality: float
    job: Job

    @property
    def avoids_bias(self) -> bool:
        return self.job.alone or self.job.averaged > 0

    def step(self, size: int, power: float, strain: float) -> float:
        """The step of a matrix's factors."""
        if self.avoids_bias:
            noise = self._noise(size, strain)
            rest = USUAL_REST / max(self.quality, 1)
            return math.sqrt(STEP_TO_NOISE * (noise + rest) * power)
        # In a large model, fine steps for the smaller layers cost little.
        largeness = _largeness(size, max(LARGE, self.job.layer_size))
        finest = self._by_depth(FINEST_STEP, DEEP_FINEST_STEP) * largeness**2
        by_weights = max(math.sqrt(self._step_to_weights / strain), finest)
        return min(self._fed_back_step * largeness, by_weights) * math.sqrt(power / self.quality)

    def share(self, size: int, power: float, strain: float, rest: float) -> float:
        """The share that a sketch captures of the power `rest`, which the factors have left."""
        if rest <= 0:
            return 0
        if self.avoids_bias:
            odds = min(rest / power / self._noise(size, strain), HIGHEST_ODDS * self.quality)
            return odds / (1 + odds)
        most_error = 1 - LEAST_CAPTURED * min(self.quality, 1)
        return max(1 - min(self._error(size, strain), most_error) * power / rest, 0)

    def small_steps(self, sizes: Array, strains: Array) -> Array:
        """The steps of small tensors, in multiples of each one's root mean square."""
        fineness = np.minimum(sizes / LARGE, 1) ** SIZE_EXPONENT / math.sqrt(self.quality)
        if not self.avoids_bias:
            by_weights = np.sqrt(self._step_to_weights / self.quality / strains)
            return np.asarray(np.minimum(self._fed_back_step * fineness, by_weights))
        # Rounding at random adds a sixth of a squared step.
        if self.job.alone:
            return np.minimum(FED_BACK_STEP * fineness, math.sqrt(6 * LONE_NOISE / self.quality))
        return np.asarray(math.sqrt(6 * NOISE_TO_UPDATE * self._cohort) * fineness)

    def _noise(self, size: int, strain: float) -> float:
        """As a share of the update's power."""
        by_size = NOISE_TO_UPDATE * _largeness(size) ** 2
        if self.job.alone:
            return LONE_NOISE / self.quality
        by_weights = max(NOISE_TO_WEIGHTS / strain, LEAST_NOISE_TO_UPDATE * _largeness(size))
        by_depth = self._by_depth(NOISE_TO_UPDATE, DEEP_NOISE_TO_UPDATE)
        return self._cohort * min(by_size, by_weights, by_depth) / self.quality

    def _error(self, size: int, strain: float) -> float:
        """The largest error that may be left, as a share of the update's power."""
        by_size = ERROR_TO_STEP * (FED_BACK_STEP * _largeness(size)) ** 2
        by_weights = max(ERROR_TO_WEIGHTS / strain, LEAST_ERROR_TO_UPDATE)
        return min(by_size, by_weights) / self.quality

    def _by_depth(self, if_shallow: float, if_deep: float) -> float:
        depth = min(max((self.job.layers - SHALLOW) / (DEEP - SHALLOW), 0), 1)
        return if_shallow + depth * (if_deep - if_shallow)

    @property
    def _fed_back_step(self) -> float:
        return self._by_depth(FED_BACK_STEP, DEEP_STEP)

    @property
    def _step_to_weights(self) -> float:
        return self._by_depth(STEP_TO_WEIGHTS, DEEP_STEP_TO_WEIGHTS)

    @property
    def _cohort(self) -> int:
        return min(self.job.averaged, LARGEST_COHORT)


def _largeness(size: int, large: int = LARGE) -> float:
    return math.pow(min(size / large, 1), SIZE_EXPONENT)
