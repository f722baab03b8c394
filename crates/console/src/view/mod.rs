//! Markup that several pages share. All of it is built by `maud`, which escapes whatever is spliced in.

pub(crate) mod chart;
pub(crate) mod diagnosis;
pub(crate) mod layout;
pub(crate) mod parts;
pub(crate) mod table;
