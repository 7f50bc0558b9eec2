"""Processes that can be frozen or killed at any await, and the weather that they run in."""

import asyncio
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from random import Random

_PROCESS = ContextVar("process", default=None)
FAULTS = ("slow", "fail", "lost-ack", "delay", "duplicate", "pause", "crash", "lag", "expire")


def now_s():
    return asyncio.get_running_loop().time()


@dataclass
class Weather:
    """How likely each fault is on one call, and until when each thing is out."""

    random: Random
    odds: dict = field(default_factory=dict)
    out_until_s: dict = field(default_factory=dict)

    def strikes(self, fault, times=1):
        odds = self.odds.get(fault)
        return bool(odds) and self.random.random() < odds * times

    def span_s(self):
        """Mostly brief, and now and then longer than every timeout."""
        return self.random.uniform(0, self.random.choice((0.05, 0.05, 1, 1, 12, 70)))

    def outage_s(self, *things):
        return max(0, *(self.out_until_s.get(thing, 0) - now_s() for thing in things))


class Process:
    """While it is paused none of its tasks is woken, as under SIGSTOP."""

    def __init__(self, name, note, on_pause):
        self.name, self.note, self._on_pause = name, note, on_pause
        self.dead = False
        self.paused_s = None
        self.task = None
        self.held = []

    def start(self, coroutine):
        context = Context()
        context.run(_PROCESS.set, self)
        self.task = asyncio.create_task(coroutine, name=self.name, context=context)

    def pause(self, span_s):
        if self.paused_s is None and not self.dead:
            self.note(f"{self.name} is paused for {span_s:.3f} s")
            self.paused_s = now_s()
            self._on_pause()
            asyncio.get_running_loop().call_later(span_s, self.resume)

    def resume(self):
        self.paused_s, held, self.held = None, self.held, []
        for callback, arguments, context in held:
            asyncio.get_running_loop().call_soon(callback, *arguments, context=context)

    def kill(self):
        if not self.dead:
            self.note(f"{self.name} is killed")
            self.dead = True
            self.task.cancel()
            self.resume()


def allow_pauses(loop):
    call_soon = loop.call_soon

    def unless_paused(callback, *arguments, context=None):
        process = context.get(_PROCESS) if context is not None else None
        if process is None or process.paused_s is None:
            return call_soon(callback, *arguments, context=context)
        return process.held.append((callback, arguments, context))

    loop.call_soon = unless_paused
