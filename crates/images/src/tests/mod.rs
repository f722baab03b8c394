//! Tests of the whole store, on images that they build.

mod fixtures;
mod importing;
mod mock;
mod pulling;
mod removing;
mod unpacking;
