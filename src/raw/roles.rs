//! What storage should know of the columns that we add to each layer.

use crate::change::columns::{ARRIVAL, INPUT, VALID_TO, is_ours};
use crate::lake::Roles;

pub const ROLES: Roles = Roles {
    is_bookkeeping: is_ours,
    undescribed: Some(INPUT),
    // A merge looks only at history's open versions, so they are never mixed with closed ones.
    apart_if_null: Some(VALID_TO),
    sequence: Some(ARRIVAL),
};
