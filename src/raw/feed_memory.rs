//! What a feed's earlier records have said that its later ones need.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FeedMemory {
    /// The commit LSN of the transaction that the input so far has left open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_transaction: Option<String>,
}
