"""The inputs of a formula: their values, covariance and degrees of freedom."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.uncertainty.checks import (
    finite_array,
    float_array,
    non_negative_array,
    split_covariance,
)
from synthgate.uncertainty.coverage import effective_dof
from synthgate.uncertainty.estimate import Estimate


@dataclass(frozen=True)
class Inputs:
    values: Floats
    u: Floats
    correlation: Floats
    dof: Floats

    @classmethod
    def of(
        cls,
        x: Any,
        cov: Any = None,
        u: Any = None,
        dof: Any = None,
        names: tuple[str, str] = ("x", "cov"),
    ) -> "Inputs":
        """From values with `cov` or `u`, from Estimates, or from rows of repeated observations."""
        if cov is not None and u is not None:
            raise InputError("Give cov or u, not both.")
        if isinstance(x, Sequence) and x and all(isinstance(each, Estimate) for each in x):
            u = [each.u for each in x] if cov is None and u is None else u
            x = [each.value for each in x]
        values = np.atleast_1d(finite_array(x, names[0]))
        if cov is None and u is None:
            if values.ndim != 2 or len(values) < 2:
                raise InputError(
                    "The delta method needs cov or u, or else at least two rows of repeated "
                    "observations with one column per input."
                )
            rows = len(values)
            cov, dof = np.cov(values, rowvar=False) / rows, rows - 1 if dof is None else dof
            values = values.mean(axis=0)
        if values.ndim != 1:
            raise InputError(f"With cov or u, x must be one vector, not of shape {values.shape}.")
        size = len(values)
        if u is None:
            u, correlation = split_covariance(cov, size, names[1])
        else:
            u, correlation = _per_input(non_negative_array(u, "u"), size, "u"), np.eye(size)
        dofs = _per_input(float_array(math.inf if dof is None else dof, "dof"), size, "dof")
        if not (dofs >= 1).all():
            raise InputError(f"Degrees of freedom must be at least 1, not {dofs.min():g}.")
        return cls(values, u, correlation, dofs)

    def combined(self, gradient: Floats) -> tuple[float, float]:
        """u_c = √(∇gᵀ·Cov·∇g) (S40E-1), and its effective degrees of freedom."""
        terms = gradient * self.u
        scale = float(np.abs(terms).max())
        if not scale:
            return 0.0, math.inf
        terms = terms / scale
        groups, dofs = self._groups()
        variances = np.bincount(groups, terms * (self.correlation @ terms)).clip(min=0)
        return scale * math.sqrt(variances.sum()), effective_dof(variances, dofs)

    def deviations(self, count: int, rng: np.random.Generator, *, student: bool) -> Floats:
        """Joint errors: Gaussian, or t where degrees of freedom are finite (JCGM 101, 6.4.9)."""
        eigenvalues, axes = np.linalg.eigh(self.correlation)
        root = axes * np.sqrt(eigenvalues.clip(min=0))
        draws = rng.standard_normal((count, len(self.u))) @ root.T * self.u
        if student:
            groups, dofs = self._groups()
            for group in np.flatnonzero(np.isfinite(dofs)):
                ratios = rng.chisquare(dofs[group], (count, 1)) / dofs[group]
                draws[:, groups == group] /= np.sqrt(ratios)
        return draws

    def _groups(self) -> tuple[NDArray[np.intp], Floats]:
        """Each input's group of correlated inputs, and each group's fewest degrees of freedom.

        Welch-Satterthwaite holds only for independent terms, so such a group counts as one.
        """
        linked, labels = self.correlation != 0, np.arange(len(self.u))
        while ((lowest := np.where(linked, labels, len(labels)).min(axis=1)) < labels).any():
            labels = lowest[lowest]
        names, groups = np.unique(labels, return_inverse=True)
        dofs = np.full(len(names), math.inf)
        np.minimum.at(dofs, groups, self.dof)
        return groups, dofs


def _per_input(numbers: Floats, size: int, name: str) -> Floats:
    if numbers.shape not in ((), (size,)):
        raise InputError(f"{name} has {numbers.size} entries for {size} inputs; give one each.")
    return np.broadcast_to(numbers, size)
