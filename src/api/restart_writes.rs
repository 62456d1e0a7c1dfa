//! The writes of the `restart` command, which a person makes with their own rights.

use super::{
    Api, Error,
    events::{Event, RESTARTED},
};
use crate::{
    config::mapping::StampPatch,
    engine::{Operation, WriteRequest},
    model::ObjectKey,
    plan::TargetKey,
};

impl Api {
    pub async fn stamp_by_hand(
        &self,
        target: &TargetKey,
        uid: &str,
        patch: StampPatch,
        disown: bool,
    ) -> Result<(), Error> {
        let operation = Operation::Patch { patch, disown };
        self.carry_out(&WriteRequest { target: target.clone(), uid: uid.into(), cause: None, operation })
            .await
            .map(drop)
    }

    pub async fn record_restart(&self, object: &ObjectKey, uid: &str, user: &str, note: &str) -> Result<(), Error> {
        let event = Event { object, uid, action: "Restart", reason: RESTARTED, is_warning: false, note: note.into() };
        self.create_event(&event, user, fastrand::u64(..)).await
    }
}
