//! Owns the sockets and the lock; starts, watches and restarts the processes.
