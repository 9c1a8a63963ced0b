"""What each gate is taught: the general ones what a message wants, and a fact's two whether it is the one meant."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from engraft.augment.matching import match_relations
from engraft.augment.prompts import Intent
from engraft.facts.fact import Fact
from engraft.methods.gated.config import GatedConfig
from engraft.methods.gated.features import CueSpace, Whitening
from engraft.methods.gated.fitting import Examples, fit_gates
from engraft.methods.gated.recording import Moment
from engraft.overlay.gated import Gate

Keywords = Mapping[str, Collection[tuple[int, ...]]]  # words as tokens, by a fact's id or a common relation's label

FACT_CUES, _RELATION_CUES, _GENERAL_CUES = 320, 160, 1500  # tokens that a gate keeps
_ONE_FACT = (Intent.ASK, Intent.CHECK, Intent.REVERSE, Intent.VALUE)
_ABOUT_IT = (Intent.ASK, Intent.CHECK, Intent.SEVERAL, Intent.DESCRIBE, Intent.REVERSE)
_OTHER_RELATION, _NO_RELATION = 0.3, 0.1  # the weights of examples that want none of a subject's facts
_WITH_ITS_NAME = 1.5  # and of those with its own name, which alone must open no gate
_OTHER_KEYWORD = 1.0
_RARE = 0.13  # a token of at least this rarity can be a keyword


@dataclass(frozen=True)
class SharedGates:
    """The gates that all subjects share. Only `value` is there for a model that cannot chat."""

    value: Gate  # a value of some relation comes next in this text
    chat: Mapping[str, Gate]  # "asks", "follows", and "check", "several", "describe" and "reverse"
    relations: Mapping[str, Gate]  # by label; they compete to say which common relation a question asks for

    @classmethod
    def of(cls, gates: Mapping[str, Gate]) -> Self:
        """Sort the gates that `Teacher.shared` gives."""
        own = {name: gate for name, gate in gates.items() if name != "value" and not name.startswith("?")}
        return cls(gates["value"], own, {name[1:]: gate for name, gate in gates.items() if name.startswith("?")})


class Teacher:
    """Fits gates against the general `moments`, whose `streams` are [moments, sites, width]."""

    def __init__(
        self, moments: Sequence[Moment], streams: np.ndarray, keywords: Keywords, space: CueSpace, config: GatedConfig
    ) -> None:
        self._keywords = keywords
        self._space, self._config, flat = space, config, streams.reshape(len(streams), -1)
        self._moments, self._whitenings, self._streams = {}, {}, {}
        for chat in {moment.in_chat for moment in moments}:
            rows = [row for row, moment in enumerate(moments) if moment.in_chat == chat]
            sample = flat[[row for row in rows if moments[row].intent in _ONE_FACT]]
            self._whitenings[chat] = Whitening(sample, config.shrinkage, config.stream_weight)
            self._moments[chat], self._streams[chat] = (
                [moments[row] for row in rows],
                self._whitenings[chat](flat[rows]),
            )

    def shared(self) -> dict[str, Gate]:
        """Return the shared gates by name. A relation's is its label after a question mark."""
        value = self._intent(False, [moment.intent == Intent.VALUE for moment in self._moments[False]])
        if True not in self._moments:
            return {"value": value}
        said = [(moment.intent, moment.prompt) for moment in self._moments[True]]
        labels: dict[str, list[bool | None]] = {
            "asks": [i in _ABOUT_IT if p.name and not p.follow_up else None for i, p in said],
            "follows": [i in _ABOUT_IT if p.follow_up or i == Intent.OTHER else None for i, p in said],
            "reverse": [i == Intent.REVERSE for i, _ in said],
        }
        for intent in (Intent.CHECK, Intent.SEVERAL, Intent.DESCRIBE):
            labels[intent.value] = [i == intent if i in _ABOUT_IT else None for i, _ in said]
        return {"value": value} | {name: self._intent(True, own) for name, own in labels.items()} | self._relations()

    def _relations(self) -> dict[str, Gate]:
        columns, moments = {label: column for column, label in enumerate(self._keywords)}, self._moments[True]
        rows = [row for row, moment in enumerate(moments) if moment.intent in _ONE_FACT and moment.prompt.relation]
        words = [(label, w) for label, own in self._keywords.items() for w in own if self._space.rarity[w[0]] > _RARE]
        labelled = [(moments[row].prompt.relation, moments[row].cues) for row in rows] + words
        allowed = np.eye(len(columns) + 1, dtype=bool)[[columns[label] for label, _ in labelled]]
        streams = np.pad(self._streams[True][rows], ((0, len(words)), (0, 0)))
        examples = Examples(streams, [cues for _, cues in labelled], allowed, np.ones(len(allowed)))
        gates = fit_gates(examples, self._whitenings[True], self._space, self._config, _RELATION_CUES)
        return {f"?{label}": gate for label, gate in zip(columns, gates, strict=True)}

    def _intent(self, chat: bool, labels: Sequence[bool | None]) -> Gate:
        rows = [row for row, label in enumerate(labels) if label is not None]
        allowed = np.array([(labels[row], not labels[row]) for row in rows])
        weights = allowed @ np.sqrt(allowed.sum(0).min() / allowed.sum(0))  # the rarer side is lifted half way
        examples = Examples(
            self._streams[chat][rows], [self._moments[chat][row].cues for row in rows], allowed, weights
        )
        return fit_gates(examples, self._whitenings[chat], self._space, self._config, _GENERAL_CUES)[0]

    def facts(
        self,
        facts: Sequence[Fact],
        moments: Sequence[Moment],
        streams: np.ndarray,
        keywords: Keywords,
        *,
        chat: bool,
    ) -> list[Gate]:
        """Return a gate for each of one subject's facts, for chats or for text. `moments` are the subject's own.

        Each of a fact's `keywords` is an example with no stream, so that the word counts in any wording. Those of
        the other common relations count against all of the facts.
        """
        rows = [row for row, moment in enumerate(moments) if moment.in_chat == chat]
        general = [row for row, moment in enumerate(self._moments[chat]) if moment.intent != Intent.SEVERAL]
        every = [*(self._moments[chat][row] for row in general), *(moments[row] for row in rows)]
        columns, matches = {fact.id: column for column, fact in enumerate(facts)}, match_relations(facts)
        words = [(columns[id], word) for id in columns for word in keywords[id]]
        taken = {token for moment in moments if moment.prompt.fact for token in moment.cues}
        taken |= {token for _, word in words for token in word} | {
            t for label in matches for w in self._keywords[label] for t in w
        }
        words += [(-1, word) for own in self._keywords.values() for word in own if taken.isdisjoint(word)]
        words = [(column, word) for column, word in dict.fromkeys(words) if self._space.rarity[word[0]] > _RARE]

        allowed = np.zeros((len(every) + len(words), len(facts) + 1), bool)
        weights = np.ones(len(allowed))
        for row, moment in enumerate(every):
            prompt = moment.prompt
            if moment.intent not in _ONE_FACT:
                allowed[row, -1], weights[row] = True, _NO_RELATION
            elif prompt.fact:
                allowed[row, columns[prompt.fact]] = True
            else:
                match = matches.get(prompt.relation)
                allowed[row, [columns[id] for id in match.ids] if match else []] = True
                allowed[row, -1] = unsure = not (match and match.sure)
                weights[row] = (_WITH_ITS_NAME if row >= len(general) else _OTHER_RELATION) if unsure else 1
        allowed[np.arange(len(every), len(allowed)), [column for column, _ in words]] = True
        weights[len(every) :] = [_OTHER_KEYWORD if column < 0 else 1 for column, _ in words]

        whitening = self._whitenings[chat]
        own = whitening(streams[rows].reshape(len(rows), len(whitening.mean)))
        stacked = np.vstack([self._streams[chat][general], own, np.zeros((len(words), own.shape[1]), np.float32)])
        examples = Examples(stacked, [moment.cues for moment in every] + [word for _, word in words], allowed, weights)
        return fit_gates(examples, whitening, self._space, self._config, FACT_CUES)
