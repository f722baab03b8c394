//! Tests of what no one crate can show.

mod layers;
mod timing;
