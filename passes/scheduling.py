"""List scheduling: an order in which each node follows what it needs, chosen by priority."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from heapq import heappop, heappush
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def list_schedule(
    needs: Mapping[Node, Collection[Node]],
    priority: Callable[[Node], int],
    wishes: Mapping[Node, Collection[Node]] | None = None,
) -> Iterator[Node]:
    """The keys of `needs`. Of those that are ready, the lowest priority goes first, then the first.

    `priority` is asked once, when a node becomes ready, so it may depend on the nodes so far.
    A node also follows its `wishes`, unless nothing else can run.
    """
    nodes = list(needs)
    needed_by, missing = _reversed(needs, nodes)
    wished_by, unmet = _reversed(wishes or {}, nodes)
    ready: list[tuple[int, int]] = []
    hesitant: list[int] = []  # All that they need has run, but not all that they wish for.
    offered: set[int] = set()

    def offer(number: int) -> None:
        if missing[number] or number in offered:
            return
        if unmet[number] > 0:
            heappush(hesitant, number)
        else:
            offered.add(number)
            heappush(ready, (priority(nodes[number]), number))

    for number in range(len(nodes)):
        offer(number)
    while ready or hesitant:
        if not ready:
            number = heappop(hesitant)
            unmet[number] = 0
            offer(number)
            continue
        node = nodes[heappop(ready)[1]]
        yield node
        for followers, waiting in ((wished_by, unmet), (needed_by, missing)):
            for number in followers.get(node, ()):
                waiting[number] -= 1
                if waiting[number] == 0:
                    offer(number)


def _reversed(
    earlier: Mapping[Node, Collection[Node]], nodes: list[Node]
) -> tuple[dict[Node, list[int]], list[int]]:
    """The numbers of the nodes that wait for each node, and for how many each one waits."""
    followers = defaultdict(list)
    for number, node in enumerate(nodes):
        for each in earlier.get(node, ()):
            followers[each].append(number)
    return followers, [len(earlier.get(node, ())) for node in nodes]
