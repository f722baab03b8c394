//! Authorities, certificates and signing keys.
