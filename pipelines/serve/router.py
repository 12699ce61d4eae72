"""The request router that selects a detector replica for a gateway."""

import asyncio
import random
from contextlib import suppress
from typing import Any

from ray.serve.request_router import FIFOMixin, PendingRequest, ReplicaID, RequestRouter, RunningReplica

_POLL_INTERVAL_S = 0.1  # this router is not notified when a request from another gateway completes


class QueueingRouter(FIFOMixin, RequestRouter):
    """Power-of-two-choices routing that waits for a free slot, and routes one request for each free slot.

    Serve's default router keeps probing full replicas. It also routes the whole queue before it sends any request, so
    each response causes all queued uploads to be sent, and all but one to be rejected.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._routing_lock, self._slot_freed = asyncio.Lock(), asyncio.Event()

    def decrement_queue_len_cache(self, replica_id: ReplicaID) -> None:
        """Wake the waiting request. Serve calls this when a request completes."""
        super().decrement_queue_len_cache(replica_id)
        self._slot_freed.set()

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        """Return one rank of up to two random replicas; Serve takes the one with the shorter queue."""
        if pending_request:
            pending_request.routing_context.should_backoff = True
        async with self._routing_lock:
            await asyncio.sleep(0)  # lets the previously routed request be sent, and so counted
            if not self.select_available_replicas(candidate_replicas):
                self._slot_freed.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._slot_freed.wait(), _POLL_INTERVAL_S)
            replicas = list(self.curr_replicas.values())
            return [random.sample(replicas, min(2, len(replicas)))]
