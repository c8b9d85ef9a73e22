"""Simulated time, and the processes that live in it."""

import heapq
from itertools import count


class Clock:
    def __init__(self):
        self.now = 0.0
        self._events = []
        self._order = count()

    def at(self, time, process, action, *arguments):
        """The action waits while its process is frozen, and is lost if that dies."""
        heapq.heappush(self._events, (time, next(self._order), process, action, arguments))

    def step(self):
        """Handle the next event. False if there is none, so that nothing will ever happen again."""
        if not self._events:
            return False
        self.now, _, process, action, arguments = heapq.heappop(self._events)
        if process is None:
            action(*arguments)
        elif process.frozen_until > self.now:
            self.at(process.frozen_until, process, action, *arguments)
        elif process.alive:
            action(*arguments)
        return True


class Process:
    """One life of a node or an initializer. A restart makes a new one."""

    def __init__(self, name, world):
        self.name = name
        self.world = world
        self.clock = world.clock
        self.alive = True
        self.frozen_until = 0.0
        self.ends = []

    def after(self, delay, action, *arguments):
        self.clock.at(self.clock.now + delay, self, action, *arguments)

    def die(self, farewell):
        """`farewell` is the fault that its peers see at once, or None if they see only silence."""
        self.alive = False
        for end in list(self.ends):
            end.close(farewell)
