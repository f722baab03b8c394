//! ServiceAccount.

use serde_json::{Value, json};

use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

pub(super) struct ServiceAccount;

impl Rules for ServiceAccount {
    fn prepare(&self, account: &mut Value, _: Option<&Value>, _: &mut Context) {
        // An account can refer only to Secrets of its own namespace, so a name says it all.
        account["secrets"].items_mut().iter_mut().for_each(|secret| *secret = json!({"name": secret["name"]}));
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::count("Secrets", |account| account["secrets"].items().len()), Column::age()]
    }
}
