"""A broker that loses, repeats, delays and reorders."""

from contextvars import copy_context

from events.entries import decode_entry, encode


class Broker:
    def __init__(self, loop, rng):
        self.loss = 0.0
        self.disorder_s = 0.0
        """While this is set, messages come up to so late, in any order, and some come twice."""
        self.subscribers = []
        self._loop = loop
        self._rng = rng

    def publish(self, entry):
        rng, message = self._rng, encode(entry)
        self.subscribers = [each for each in self.subscribers if each[0].alive]
        for _, context, on_entry in self.subscribers:
            copies = 2 if self.disorder_s and rng.random() < 0.3 else 1
            for _ in range(copies):
                if not self.loss or rng.random() >= self.loss:
                    delay_s = 0.001 + (self.disorder_s and rng.uniform(0, self.disorder_s))
                    self._loop.call_later(delay_s, on_entry, decode_entry(message), context=context)


class BusClient:
    def __init__(self, broker, process):
        self._broker = broker
        self._process = process

    async def publish(self, _cluster, entry):
        self._process.require_life()
        self._broker.publish(entry)

    async def subscribe(self, _cluster, on_entry):
        self._broker.subscribers.append((self._process, copy_context(), on_entry))
