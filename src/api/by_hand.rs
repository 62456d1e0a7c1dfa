//! The writes of the `restart` command, which a person makes with their own rights.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;

use super::{Api, Error, decode, discovery::collection, encode, events::Event};
use crate::{
    engine::{Operation, WriteRequest},
    mapping::StampPatch,
    model::ObjectKey,
    resolve::TargetKey,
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
        let event = Event { object, uid, action: "Restart", reason: "Restarted", is_warning: false, note: note.into() };
        self.create_event(&event, user, fastrand::u64(..)).await
    }

    /// The name under which the API server knows the user.
    pub async fn user_name(&self) -> Result<String, Error> {
        let reviews = collection("authentication.k8s.io/v1", "", "selfsubjectreviews");
        let answer = self.read(reviews.create(&question(), encode(&SelfSubjectReview::default()))).await?;
        let status = decode::<SelfSubjectReview>(&answer)?.status;
        status.and_then(|status| status.user_info?.username).ok_or(Error::Undecodable)
    }
}

/// A review is sent like a write, but stores nothing. This tells an audit log so.
fn question() -> PostParams {
    PostParams { dry_run: true, ..PostParams::default() }
}
