//! Labels, packed into one allocation because every source in the cluster has a set.

/// A set of Kubernetes labels. The API server allows no `=` or `,` in either half of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    pub const NAME: &str = "app.kubernetes.io/name";
    pub const INSTANCE: &str = "app.kubernetes.io/instance";
    pub const COMPONENT: &str = "app.kubernetes.io/component";

    /// Whether these are on an object that a controller or a command writes for itself.
    pub fn mark_our_state(&self) -> bool {
        self.get(Self::NAME) == Some(env!("CARGO_PKG_NAME"))
            && matches!(self.get(Self::COMPONENT), Some("ledger" | "key" | "settings" | "report" | "overrides"))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|pair| pair.split_once('='))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs: Vec<String> =
            pairs.into_iter().map(|(key, value)| format!("{}={}", key.as_ref(), value.as_ref())).collect();
        Self(pairs.join(",").into())
    }
}
