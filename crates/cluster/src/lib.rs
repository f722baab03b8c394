//! What every client of the API shares: caches, work queues, events and conditions.
