"""Which module of one dump folder is which of another. Their numbers differ from run to run."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from hlo_opt.canonical.form import CanonicalForm, CanonicalOperation
from hlo_opt.diff.changes import Comparison
from hlo_opt.ir.module import Module


class Pairing(NamedTuple):
    pairs: list[Comparison]  # in the order of the new modules
    only_old: list[Module]
    only_new: list[Module]

    def verdict(self, allow_unknown: bool = False) -> bool | None:
        """Whether all are the same programs. None if that depends on hidden values."""
        verdicts = [pair.verdict(allow_unknown) for pair in self.pairs]
        if self.only_old or self.only_new or False in verdicts:
            return False
        return None if None in verdicts else True


def pair_modules(
    old: Sequence[Module], new: Sequence[Module], mask_kernels: bool = False
) -> Pairing:
    """By name. Recompiles of one function go by their program, their arguments, or their order."""
    known: dict[Hashable, CanonicalOperation] = {}
    olds, news = ([CanonicalForm(m, mask_kernels, known) for m in side] for side in (old, new))
    if len(olds) == len(news) == 1:
        return Pairing([Comparison(olds[0], news[0])], [], [])
    old_of: dict[CanonicalForm, CanonicalForm] = {}
    for likeness in _LIKENESSES:
        waiting: defaultdict[Hashable, deque[CanonicalForm]] = defaultdict(deque)
        for form in olds:
            waiting[likeness(form)].append(form)
        for form in news:
            if form not in old_of and (alike := waiting[likeness(form)]):
                old_of[form] = alike.popleft()
        taken = set(old_of.values())
        olds = [form for form in olds if form not in taken]
    return Pairing(
        [Comparison(old_of[form], form) for form in news if form in old_of],
        [form.module for form in olds],
        [form.module for form in news if form not in old_of],
    )


def _stem(form: CanonicalForm) -> str:
    """TensorFlow, PyTorch and older JAX end a name with serial numbers."""
    return re.sub(r"(_\d+__.*|\.\d+)$", "", form.module.name)


def _arguments(form: CanonicalForm) -> Hashable:
    return tuple(parameter.shape.plain for parameter in form.module.entry.parameters)


_LIKENESSES: list[Callable[[CanonicalForm], Hashable]] = [
    lambda form: (_stem(form), form.entry.digest),
    lambda form: (_stem(form), _arguments(form)),
    _stem,
]
