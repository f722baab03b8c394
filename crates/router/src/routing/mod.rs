//! From Routes and EndpointSlices to the table that requests are looked up in.

mod balance;
mod follow;
mod keeper;
mod site;
mod table;

pub(crate) use self::balance::Wish;
pub(crate) use self::follow::Follower;
#[cfg(test)]
pub(crate) use self::keeper::{Keeper, Listed};
pub(crate) use self::site::{Edits, Site};
pub(crate) use self::table::Table;
