"""Which patterns end in a knock-out. No option of such a pattern holds if exceeded, whatever the model says.

A pattern's last further record takes each changed number to its end. Whether a barrier stops that record depends only
on the tracks taken in the blocks that the barrier reads. So each barrier has a table, with an entry for each way to
take a track, or none, in those blocks.
"""

import math
from typing import NamedTuple

import numpy as np

from onnxplain.engine.arrays import Bools, Ints
from onnxplain.engine.counterfactual.actions import Actions
from onnxplain.engine.counterfactual.solvers.choices import Block, Blocks
from onnxplain.engine.jit import lean_kernel

# A barrier with a larger table is left to the check of each solution.
_MAX_ENTRIES = 20_000


class DeadEnds(NamedTuple):
    starts: Ints  # of each barrier's table
    strides: Ints  # (barriers, tracks): a pattern's entry is the sum of its tracks' strides
    is_dead: Bools  # the tables, end to end


def find_dead_ends(blocks: Blocks) -> DeadEnds:
    """Tracks are the blocks' chains in order, and a block's first is no change."""
    problem = blocks.problem
    counts = [len(block.chain_starts) for block in blocks.blocks]
    firsts = np.cumsum([0, *counts])
    strides = []
    tables = []
    for barrier in problem.constraints.barriers if problem.screen else []:
        read = [place for place, block in enumerate(blocks.blocks) if barrier.levers.intersection(block.levers)]
        entries = math.prod(counts[place] for place in read)
        if entries > _MAX_ENTRIES:
            continue
        actions = problem.action_set.no_change(entries)
        own_strides = np.zeros(firsts[-1], int)
        stride = 1
        for place in read:
            block = blocks.blocks[place]
            actions[:, block.levers] = _ends(blocks, block)[np.arange(entries) // stride % counts[place]]
            own_strides[firsts[place] : firsts[place + 1]] = stride * np.arange(counts[place])
            stride *= counts[place]
        strides.append(own_strides)
        tables.append(~barrier.holds(problem.rows(actions)))
    return DeadEnds(
        starts=np.cumsum([0, *map(len, tables)])[:-1],
        strides=np.array(strides, int).reshape(len(tables), firsts[-1]),
        is_dead=np.concatenate([np.zeros(0, bool), *tables]),
    )


def _ends(blocks: Blocks, block: Block) -> Actions:
    """Return, for each of a block's chains, the action that lies beyond all the others that go the same way."""
    action_set = blocks.problem.action_set
    actions = block.actions[block.choices[block.outward[block.chain_starts]]]
    ends = np.where(actions > 0, action_set.highest[block.levers], action_set.lowest[block.levers])
    is_category = np.array([action_set.levers[lever].is_category for lever in block.levers])
    return np.where(is_category | (actions == 0), actions, ends)


@lean_kernel
def is_dead_end(dead_ends: DeadEnds, pattern: Ints) -> bool:
    for barrier in range(len(dead_ends.starts)):
        entry = dead_ends.starts[barrier]
        for track in pattern:
            entry += dead_ends.strides[barrier, track]
        if dead_ends.is_dead[entry]:
            return True
    return False
