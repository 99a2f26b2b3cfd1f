"""Kaldi's transition model: phone topologies, and the transition-ids that alignments consist of."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sayso.core.arrays import Bools, Floats, Ints
from sayso.io.kaldi.model import HmmState, Topology

SILENCE_PHONE_ID = 1  # the phone id of optional silence, as in Kaldi's recipes
SPEECH_STATES = tuple(HmmState(state, ((state, 0.75), (state + 1, 0.25))) for state in range(3))
SILENCE_STATES = (
    *(HmmState(state, tuple((destination + (state > 0), 0.25) for destination in range(4))) for state in range(4)),
    HmmState(4, ((4, 0.75), (5, 0.25))),
)
ACOUSTIC_SCALE = SELF_LOOP_SCALE = 0.1  # Kaldi's values for training and alignment
PROBABILITY_FLOOR = 0.01
MIN_STATE_OCCUPANCY = 5


@dataclass(frozen=True, eq=False)
class TransitionModel:
    topology: Topology
    triples: Ints  # (transition-states, 3) of phone, HMM state, pdf
    log_probs: Floats  # (transition-ids + 1,); id 0 is unused

    @classmethod
    def from_phone_count(cls, phone_count: int) -> TransitionModel:
        """Return Kaldi's default topology for `phone_count` phones, with one pdf per state. Phone 1 is silence."""
        topology = {
            phone: SILENCE_STATES if phone == SILENCE_PHONE_ID else SPEECH_STATES for phone in range(1, phone_count + 1)
        }
        states = [(phone, state) for phone, phone_states in topology.items() for state in range(len(phone_states))]
        probabilities = [probability for phone, state in states for _, probability in topology[phone][state].arcs]
        return cls(topology, np.column_stack([states, np.arange(len(states))]), np.log([1.0, *probabilities]))

    @cached_property
    def _transition_table(self) -> Ints:
        """Return the (5, transition-ids + 1) table of transition-state, phone, HMM state, pdf and destination state."""
        rows = [
            (index + 1, phone, state, pdf, destination)
            for index, (phone, state, pdf) in enumerate(self.triples.tolist())
            for destination, _ in self.topology[phone][state].arcs
        ]
        return np.array([(0, SILENCE_PHONE_ID, 0, 0, -1), *rows], np.int32).T.copy()

    @property
    def phone_ids(self) -> Ints:
        return self._transition_table[1]

    @property
    def source_states(self) -> Ints:
        return self._transition_table[2]

    @property
    def pdf_ids(self) -> Ints:
        return self._transition_table[3]

    @property
    def destination_states(self) -> Ints:
        return self._transition_table[4]

    @cached_property
    def self_loop_ids(self) -> Ints:
        """Return, for each transition-id, the id of the self-loop of its source state, or 0 if there is none."""
        loop_ids = np.flatnonzero(self.source_states == self.destination_states)
        loop_id_by_state = np.zeros(len(self.triples) + 1, np.int32)
        loop_id_by_state[self._transition_table[0, loop_ids]] = loop_ids
        return loop_id_by_state[self._transition_table[0]]

    @cached_property
    def is_phone_final(self) -> Bools:
        return self.destination_states == np.array([len(self.topology[phone]) for phone in self.phone_ids.tolist()])

    @cached_property
    def arc_scores(self) -> Floats:
        """Return the score of each transition-id in Kaldi's graphs, on the scale of the acoustic log likelihoods."""
        exit_log_probs = np.log1p(-np.where(self.self_loop_ids > 0, np.exp(self.log_probs[self.self_loop_ids]), 0))
        forward_scores = SELF_LOOP_SCALE * exit_log_probs + self.log_probs - exit_log_probs
        scores = (
            np.where(self.source_states == self.destination_states, SELF_LOOP_SCALE * self.log_probs, forward_scores)
            / ACOUSTIC_SCALE
        )
        scores[0] = -np.inf
        return scores.astype(np.float64)

    def get_phone_pdfs(self, phone: int) -> list[int]:
        return self.triples[self.triples[:, 0] == phone, 2].tolist()

    def estimate_probabilities(self, transition_counts: Floats) -> TransitionModel:
        """Return the model with probabilities re-estimated from `transition_counts`, indexed by transition-id."""
        transition_states = self._transition_table[0]
        state_counts = np.bincount(transition_states, transition_counts)[transition_states]
        floored_probs = np.maximum(transition_counts / np.maximum(state_counts, 1), PROBABILITY_FLOOR)
        log_probs = np.log(floored_probs / np.bincount(transition_states, floored_probs)[transition_states])
        return replace(self, log_probs=np.where(state_counts < MIN_STATE_OCCUPANCY, self.log_probs, log_probs))
