//! The public parsers. Those of Dockerfiles and SPDY are private, and are fuzzed in their own crates.

mod objects;
mod texts;
