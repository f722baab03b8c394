//! The group `machineconfiguration.openshift.io`. Here it only shows which release each machine runs.

use serde_json::Value;

use crate::json::Json;
use crate::object::Object;
use crate::table::Column;
use crate::{Kind, Rules, Traits};

pub const GROUP: &str = "machineconfiguration.openshift.io";

pub(super) fn kinds() -> Vec<Kind> {
    let traits = Traits { cluster_scoped: true, ..Traits::default() };
    vec![
        Kind::new(GROUP, "openshift/machineconfiguration/v1.MachineConfig", "machineconfigs", Config)
            .traits(traits)
            .short("mc"),
        Kind::new(GROUP, "openshift/machineconfiguration/v1.MachineConfigPool", "machineconfigpools", Pool)
            .traits(traits)
            .short("mcp"),
    ]
}

struct Config;
struct Pool;

impl Rules for Config {
    fn columns(&self) -> Vec<Column> {
        let version =
            |it: &Value| it["metadata"]["annotations"][format!("{GROUP}/release-image-version")].text().into();
        vec![Column::text("Version", version), Column::age()]
    }
}

impl Rules for Pool {
    fn columns(&self) -> Vec<Column> {
        let status = |name: &'static str| Column::text(name, move |it| it.condition(name)["status"].text().into());
        vec![
            Column::field("Config", "/status/configuration/name", ""),
            status("Updated"),
            status("Updating"),
            status("Degraded"),
            Column::number("MachineCount", "/status/machineCount"),
            Column::number("ReadyMachineCount", "/status/readyMachineCount"),
            Column::number("UpdatedMachineCount", "/status/updatedMachineCount"),
            Column::number("DegradedMachineCount", "/status/degradedMachineCount"),
            Column::age(),
        ]
    }
}
