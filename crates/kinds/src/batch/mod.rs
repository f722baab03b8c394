//! The group `batch`.

mod cron_job;
pub mod indexes;
mod job;
mod job_spec;
mod job_status;
pub mod schedule;

use crate::Subresource::Status;
use crate::{Kind, Traits};

pub(crate) fn kinds() -> Vec<Kind> {
    let traits = Traits { generations: true, ..Traits::default() };
    let kinds = [
        Kind::new("batch", "batch/v1.CronJob", "cronjobs", cron_job::CronJob).short("cj").traits(traits),
        Kind::new("batch", "batch/v1.Job", "jobs", job::Job)
            .traits(Traits { orphans_by_default: true, ..traits })
            .selectable(&["status.successful=status.succeeded"]),
    ];
    kinds.map(|kind| kind.category("all").subresources(&[Status])).into()
}
