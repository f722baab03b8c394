//! What a controller remembers of each object between looks, beyond what the API holds.

use std::collections::HashMap;

use evenkeel_cluster::Key;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Memory<T>(Mutex<HashMap<Key, (Option<String>, T)>>);

impl<T: Default> Memory<T> {
    /// A new object starts afresh, even under an old name.
    pub(crate) fn with<R>(&self, object: &ObjectMeta, work: impl FnOnce(&mut T) -> R) -> R {
        let mut all = self.0.lock();
        let entry = all.entry(Key::of(object)).or_default();
        if entry.0 != object.uid {
            *entry = (object.uid.clone(), T::default());
        }
        work(&mut entry.1)
    }

    pub(crate) fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
