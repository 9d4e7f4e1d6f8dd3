//! The fields that an update may not change.

use super::fields::ConsumerConfig;
use crate::jetstream::error::ApiError;

pub(crate) fn check_update(old: &ConsumerConfig, new: &ConsumerConfig) -> Result<(), ApiError> {
    let refusal = |why: &dyn std::fmt::Display| Err(ApiError::new(500, 10012, why));
    match (old.is_push(), new.is_push()) {
        (false, true) => return refusal(&"can not update pull consumer to push based"),
        (true, false) => return refusal(&"can not update push consumer to pull based"),
        _ => {}
    }
    let fixed = [
        (old.deliver_policy == new.deliver_policy, "deliver policy"),
        (old.opt_start_seq == new.opt_start_seq, "start sequence"),
        (old.opt_start_time == new.opt_start_time, "start time"),
        (old.ack_policy == new.ack_policy, "ack policy"),
        (old.replay_policy == new.replay_policy, "replay policy"),
        (old.mem_storage == new.mem_storage, "storage type"),
        (old.max_waiting == new.max_waiting, "max waiting"),
        (old.idle_heartbeat == new.idle_heartbeat, "heart beats"),
        (old.flow_control == new.flow_control, "flow control"),
    ];
    match fixed.iter().find(|(is_same, _)| !is_same) {
        Some((_, field)) => refusal(&format_args!("{field} can not be updated")),
        None => Ok(()),
    }
}
