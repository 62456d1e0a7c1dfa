//! When a source's data was last seen to change. `scan` needs that to call an old value safe to revoke.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Record};
use crate::model::{Digest, SourceRef};

/// A return to older data than this passes for a new value.
const MOST_EARLIER: usize = 3;

/// This type is stored in the ledger and shown in reports, so a field may be added but never renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub at: Timestamp,
    /// The write brought earlier data back, as after a rotation that failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub put_back: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RotatedSource {
    pub source: SourceRef,
    pub last: Rotation,
    /// Names the data that came before the present, oldest first.
    pub earlier: Vec<Digest>,
}

impl Entry {
    /// Call it while the entry still has the record from before. A key that is only added replaces no value.
    pub fn note_rotation(&mut self, new: &Record, at: Timestamp) {
        let Some(old) = self.record(&new.source) else { return };
        let Some((before, after)) = old.data_version().zip(new.data_version()) else { return };
        let is_replaced = |key| new.keys.covers(key) && before.digests.get(key).is_some();
        if !before.digests.differing(&after.digests).any(is_replaced) {
            return;
        }
        let (old_data, mut all) = (old.data_id(), std::mem::take(&mut self.rotations).into_vec());
        let previous = all.extract_if(.., |rotated| rotated.source == new.source).next();
        let mut earlier = previous.map(|previous| previous.earlier).unwrap_or_default();
        let returned_to = earlier.iter().position(|data| *data == new.data_id());
        match returned_to {
            Some(position) => earlier.truncate(position),
            None => earlier.push(old_data),
        }
        earlier.drain(..earlier.len().saturating_sub(MOST_EARLIER));
        let last = Rotation { at, put_back: returned_to.is_some() };
        all.push(RotatedSource { source: new.source.clone(), last, earlier });
        self.rotations = all.into();
    }
}
