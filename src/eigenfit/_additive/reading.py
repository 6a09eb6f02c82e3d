"""What can be read from the tables of an additive model, be it a full or a compressed one."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from eigenfit._additive.function import AdditiveFunction
from eigenfit._additive.options import find_column
from eigenfit._additive.posterior import CoefficientPosterior, FixedBands, interval_ends
from eigenfit._additive.tables import effects_frame
from eigenfit._common import Array
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.table_model import (
    TableModel,
    predictor_of,
)
from eigenfit._options import option
from eigenfit._state import Sizes, require
from eigenfit._uncertainty.conformal import check_coverage


class EffectTables(TableModel):
    """A model of a raw table whose function is additive."""

    _posterior_: CoefficientPosterior | FixedBands

    @property
    def _function(self) -> AdditiveFunction:
        function = predictor_of(self).function
        assert isinstance(function, AdditiveFunction)
        return function

    def _check_state(self, sizes: Sizes) -> None:
        require(isinstance(self._predictor_.function, AdditiveFunction), "function")
        self._posterior_.check(self._function.terms)

    @property
    def terms_(self) -> list[Any]:
        """The columns' names, and tuples of two for pairs, by decreasing size of their effects."""
        return [term.name for term in sorted(self._function.kept, key=lambda term: -term.size)]

    @property
    def intercept_(self) -> Any:
        """What the effects add to, on the link's scale."""
        intercept = self._function.intercept
        return float(intercept[0]) if self._one_target_ else intercept.copy()

    def effects(self, term: Any, *, coverage: float = 0.9) -> pd.DataFrame:
        """A term's table of effects, with a band.

        Between a number's listed values the effect is interpolated linearly, and beyond them it
        stays as it is at the nearest.

        Parameters
        ----------
        term : str, int or a tuple of two
            One of `terms_`, or any column that was read, by name or position.
        coverage : float, default=0.9
            The share of the true effects that the band should hold, on average across the table.

        Returns
        -------
        DataFrame
            The term's columns, then "effect", "lower", "upper" and "rows". Effects are on the
            link's scale, and average 0 over the training rows. A row that lies between two values
            counts partly for each. Several targets or over two classes follow one another, and are
            named in a first column "target" or "class".
        """
        check_coverage(coverage)
        position, is_reversed = self._find_term(term)
        table = self._function.terms[position]
        (spread,) = self._posterior_.spreads(self._function.terms, [position])
        ends = interval_ends(table.effects, *spread, coverage)
        if is_reversed:
            effects, *reversed_ends = (each.swapaxes(1, 2) for each in (table.effects, *ends))
            table = replace(table, axes=table.axes[::-1], effects=effects, rows=table.rows.T)
            ends = reversed_ends[0], reversed_ends[1]
        return effects_frame(table, ends, self._predictor_.encoder.columns, self._outputs)

    @property
    def _outputs(self) -> tuple[str, list[Any]] | None:
        k, names = len(self._function.intercept), self._record_.target_name
        if k == 1:
            return None
        if is_classifier(self):
            return "class", list(self.classes_)
        return "target", list(names if isinstance(names, list) else range(k))

    def _find_term(self, term: Any) -> tuple[int, bool]:
        """Its position, and whether a pair was named in the other order."""
        terms, encoder = self._function.terms, self._predictor_.encoder
        positions = {tuple(axis.name for axis in each.axes): j for j, each in enumerate(terms)}
        names = tuple(
            part
            if isinstance(part, str) and (part,) in positions
            else encoder.columns[find_column(encoder, part, "effects")].name
            for part in (term if isinstance(term, tuple | list) else [term])
        )
        for is_reversed, order in enumerate([names, names[::-1]]):
            if order in positions:
                return positions[order], bool(is_reversed)
        if len(names) == 1:
            raise ValueError(
                f"The column {names[0]!r} has no table of its own ({encoder.uses[names[0]]}). "
                "terms_ lists those that there are."
            )
        raise ValueError(
            f"The model has no pair {names!r}. terms_ lists those that it has, and "
            f"{option('interactions')} can name others."
        )

    def explain(self, X: Any) -> Array:
        """Each column's exact contribution to each prediction.

        It is the column's effect, and half the effect of each pair that it is in. Those are its
        Shapley values against the training rows. Under a log link they are multiplied by one factor
        for each row, which turns them into the target's units.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d + 1), or (n, k, d + 1) for k targets or over two classes
            In the order of the training columns, with the base value last. A row adds up to
            `predict` or, for a classifier, to the log odds or logits of `decision_function`.
        """
        function, encoded = self._function, self._predictor_.encoded_blocks(X)
        return self._squeezed(
            np.concatenate([function.reasons(Z, self.n_features_in_) for Z in encoded])
        )

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), explains=True)
