//! Values, their types, and how a value is fitted to a column.

pub mod coerce;
pub mod declared;
mod fit_value;
pub mod layers;
pub mod number;
pub mod reasons;
pub mod rows;
pub mod time;
pub mod time_spellings;
pub mod value;
