//! Pull, store and unpack OCI images.
