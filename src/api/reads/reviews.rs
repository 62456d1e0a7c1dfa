//! Questions about users and their rights.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{Api, Error, decode, discovery::collection, encode};

const AUTHORIZATION: &str = "authorization.k8s.io/v1";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Right {
    /// Empty for the whole cluster.
    pub namespace: String,
    pub group: String,
    pub resource: String,
    pub verb: String,
}

impl Api {
    /// The name under which the API server knows the user.
    pub async fn user_name(&self) -> Result<String, Error> {
        let answer =
            self.review("authentication.k8s.io/v1", "", "selfsubjectreviews", &SelfSubjectReview::default()).await?;
        answer["userInfo"]["username"].as_str().map(Into::into).ok_or(Error::Undecodable)
    }

    pub async fn may(&self, right: &Right) -> Result<bool, Error> {
        let review = json!({"spec": {"resourceAttributes": right}});
        Ok(self.review(AUTHORIZATION, "", "selfsubjectaccessreviews", &review).await?["allowed"] == true)
    }

    /// `account` is a ServiceAccount's user name. A namespace's admin may ask about that namespace.
    pub async fn account_may(&self, account: &str, right: &Right) -> Result<bool, Error> {
        let home = account.split(':').nth(2).unwrap_or_default();
        let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{home}")];
        let spec = json!({"user": account, "groups": groups, "resourceAttributes": right});
        let plural = if right.namespace.is_empty() { "subjectaccessreviews" } else { "localsubjectaccessreviews" };
        Ok(self.review(AUTHORIZATION, &right.namespace, plural, &json!({"spec": spec})).await?["allowed"] == true)
    }

    /// Gives the review's status. It is sent like a write but stores nothing, which the dry run tells an audit log.
    async fn review(
        &self,
        api_version: &str,
        namespace: &str,
        plural: &str,
        review: &impl Serialize,
    ) -> Result<Value, Error> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let answer = self.read(collection(api_version, namespace, plural).create(&params, encode(review))).await?;
        Ok(decode::<Value>(&answer)?["status"].take())
    }
}
