//! The API server: authenticate, authorize, admit, store.
