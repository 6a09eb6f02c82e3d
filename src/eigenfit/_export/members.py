"""All that the export knows of an Auto estimator's members."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from eigenfit._auto.maps import TableMap
from eigenfit._auto.members import Member
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._export.single import SingleModel, latent_mean, probabilities
from eigenfit._export.tensor import look_up, tensor
from eigenfit._tabular.crosses import Crosses


def mean_of_members(members: list[Member], Z: Any) -> Any:
    """The weighted mean (n, k) of the members' scores, for encoded rows."""
    return sum(member.weight * _scores(member, Z) for member in members)


class _CrossesInGraph(Crosses):
    def _counts_at(self, keys: Any) -> Any:
        positions = {key: j for j, key in enumerate(self.keys.tolist())}
        return tensor(np.append(self.counts, 0.0))[look_up(positions, keys)]


def _scores(member: Member, Z: Any) -> Any:
    columns, estimator = member.columns, member.estimator
    if isinstance(columns, TableMap):  # A tensor can be looked up only in another.
        terms = [replace(term, lengths=tensor(term.lengths)) for term in columns.terms]  # type: ignore[arg-type]
        contrasts = columns.contrasts
        if contrasts.crosses:
            contrasts = replace(contrasts, crosses=_CrossesInGraph(**vars(contrasts.crosses)))
        columns = TableMap(contrasts, terms)
    if isinstance(estimator, KernelFit):
        return member.targets.back(latent_mean(estimator.posterior, columns(Z))[0])
    scores = SingleModel(estimator, columns(Z)).scores
    if member.is_spectral or not is_classifier(estimator):
        return member.targets.back(scores)
    return (2 * probabilities(estimator, scores) - 1)[:, -scores.shape[1] :]
