//! CronJob.

use serde_json::Value;

use super::{job_spec, schedule};
use crate::check::At;
use crate::core::pod;
use crate::json::Json;
use crate::table::{Column, NONE, since};
use crate::{Context, Rules};

/// Its Jobs' names are 11 characters longer, and must fit a label.
const MAX_NAME_BYTES: usize = 52;

pub(super) struct CronJob;

impl Rules for CronJob {
    fn defaults(&self, cron: &mut Value) {
        let spec = &mut cron["spec"];
        spec.default_to("concurrencyPolicy", "Allow");
        spec.default_to("suspend", false);
        spec.default_to("successfulJobsHistoryLimit", 3);
        spec.default_to("failedJobsHistoryLimit", 1);
        job_spec::default_patterns(&mut spec["jobTemplate"]["spec"]);
    }

    fn prepare(&self, cron: &mut Value, old: Option<&Value>, context: &mut Context) {
        pod::drop_disabled_fields(&mut cron["spec"]["jobTemplate"]["spec"]["template"]["spec"], context);
        if old.is_none() {
            cron.unset("status");
        }
    }

    fn validate(&self, cron: &At) {
        let (spec, job) = (cron.get("spec"), cron.get("spec.jobTemplate.spec"));
        spec.get("schedule").must(schedule::check);
        spec.get("timeZone").check(schedule::time_zone);
        spec.get("concurrencyPolicy").must_be(&["Allow", "Forbid", "Replace"]);
        spec.non_negative(&["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"]);
        job_spec::validate(&job);
        job.some("selector").inspect(|selector| selector.invalid("must be left out: each Job gets its own"));
        if job["manualSelector"] == true {
            job.get("manualSelector").invalid("must be false or left out: each Job gets its own selector");
        }
    }

    fn validate_create(&self, cron: &At) {
        if cron["metadata"]["name"].text().len() > MAX_NAME_BYTES {
            cron.get("metadata.name").invalid(format!("must be no more than {MAX_NAME_BYTES} characters"));
        }
    }

    fn advise(&self, cron: &At) {
        crate::apps::workload::advise_on_name(cron);
        pod::advise_template(&cron.get("spec.jobTemplate.spec.template"));
    }

    fn columns(&self) -> Vec<Column> {
        let own = [
            Column::field("Schedule", "/spec/schedule", ""),
            Column::field("Timezone", "/spec/timeZone", NONE),
            Column::text("Suspend", |cron| if cron["spec"]["suspend"] == true { "True" } else { "False" }.into())
                .typed("boolean"),
            Column::count("Active", |cron| cron["status"]["active"].items().len()),
            Column::timed("Last Schedule", |it, now| {
                it["status"].get("lastScheduleTime").map_or(NONE.into(), |it| since(it, now))
            }),
            Column::age(),
        ];
        let selector = Column::text("Selector", |_| NONE.into()).wide();
        own.into_iter().chain(Column::template("/spec/jobTemplate/spec/template")).chain([selector]).collect()
    }
}
