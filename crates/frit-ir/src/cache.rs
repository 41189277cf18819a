//! A map of bounded size, for plans and kernels.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A map that forgets what was used longest ago once its entries weigh too much. Keys are compared in full.
pub struct Cache<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    capacity: usize,
    weight: usize,
    clock: u64,
}

struct Entry<V> {
    value: V,
    weight: usize,
    last_used: u64,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    /// An empty cache whose entries may weigh `capacity` in all.
    pub fn new(capacity: usize) -> Self {
        Self { entries: FxHashMap::default(), capacity, weight: 0, clock: 0 }
    }

    /// The value for `key`.
    pub fn get(&mut self, key: &K) -> Option<&V> {
        let entry = self.entries.get_mut(key)?;
        self.clock += 1;
        entry.last_used = self.clock;
        Some(&entry.value)
    }

    /// Adds or replaces an entry. The newest entry is kept however much it weighs.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.weight -= self.entries.remove(&key).map_or(0, |replaced| replaced.weight);
        while self.weight + weight > self.capacity && !self.entries.is_empty() {
            self.forget_older_half();
        }
        self.clock += 1;
        self.weight += weight;
        self.entries.insert(key, Entry { value, weight, last_used: self.clock });
    }

    /// Half at a time, so that the cost of finding the oldest is shared by many insertions.
    fn forget_older_half(&mut self) {
        let mut times: Vec<u64> = self.entries.values().map(|entry| entry.last_used).collect();
        let middle = (times.len() - 1) / 2;
        let median = *times.select_nth_unstable(middle).1;
        self.entries.retain(|_, entry| entry.last_used > median);
        self.weight = self.entries.values().map(|entry| entry.weight).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_bounded_and_keeps_what_is_in_use() {
        let mut cache = Cache::new(20);
        for key in 0..100 {
            cache.insert(key, key, 2);
            assert_eq!(cache.get(&0), Some(&0));
            assert!(cache.entries.len() <= 10);
        }
        assert_eq!(cache.get(&1), None);
        assert_eq!(cache.get(&99), Some(&99));
    }
}
