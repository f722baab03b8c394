//! Each kind's defaults, validation, columns and subresources.
