//! API types as data, and the codecs and merges that follow from them.
