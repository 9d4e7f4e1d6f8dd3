//! `/jsz`, and JetStream's part of the other snapshots.

use serde::Serialize;
use serde_json::json;

use super::{BadOption, Observer, Stamp};
use crate::jetstream::{JszOptions, Overview, RaftzOptions, Reporter};

#[derive(Serialize)]
struct Jsz<'a, T> {
    #[serde(flatten)]
    stamp: Stamp<'a>,
    #[serde(flatten)]
    report: Option<T>,
    #[serde(flatten)]
    disabled: Option<serde_json::Value>,
}

impl Observer {
    pub(crate) fn jetstream_overview(&self) -> Option<Overview> {
        self.jetstream_reporter().map(Reporter::overview)
    }

    pub(crate) fn raftz(&self, options: &RaftzOptions) -> serde_json::Value {
        self.jetstream_reporter().and_then(|it| it.raftz(options)).unwrap_or_else(|| json!({}))
    }

    pub(crate) fn jsz(&self, options: &JszOptions) -> Result<impl Serialize + use<'_>, BadOption> {
        if options.leader_only && self.jetstream_reporter().is_some_and(Reporter::is_follower) {
            return Err(BadOption::new("leader-only", "true", "this node is not the meta leader"));
        }
        let report = self.jetstream_reporter().map(|reporter| reporter.jsz(options));
        // What nats-server answers when JetStream is off.
        let disabled = report.is_none().then(|| {
            json!({
                "disabled": true,
                "config": {"max_memory": 0, "max_storage": 0},
                "api": {"level": 0, "total": 0, "errors": 0},
                "memory": 0, "storage": 0, "reserved_memory": 0, "reserved_storage": 0,
                "accounts": 0, "ha_assets": 0, "streams": 0, "consumers": 0,
                "messages": 0, "bytes": 0, "total": 0,
            })
        });
        Ok(Jsz { stamp: self.stamp(), report, disabled })
    }

    pub(crate) fn account_jsz(
        &self,
        name: &str,
        options: &JszOptions,
    ) -> Result<impl Serialize + use<>, BadOption> {
        let detail = self.jetstream_reporter().and_then(|it| it.account_detail(name, options));
        detail.ok_or_else(|| BadOption::new("acc", name, "no such account has JetStream"))
    }
}
