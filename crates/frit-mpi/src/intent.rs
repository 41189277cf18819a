//! What a rank says before each collective, and the error when the ranks say different things.
//!
//! MPI checks nothing: buffers of two sizes give a hang or garbage.

use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Clone, Debug, Default)]
pub struct Intent {
    /// Empty once the process is ending.
    pub description: String,
    /// How many times an error of its own has kept the rank from a collective.
    pub failures: u64,
    pub latest_failure: String,
}

impl Intent {
    /// Equal for ranks that can go on together. Those that are ending need agree on nothing else.
    pub fn digest(&self) -> i64 {
        let mut hasher = DefaultHasher::new();
        (&self.description, if self.has_ended() { 0 } else { self.failures }).hash(&mut hasher);
        hasher.finish().cast_signed()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{}\0{}\0{}", self.failures, self.latest_failure.replace('\0', " "), self.description).into_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let mut fields = text.splitn(3, '\0');
        let [failures, latest_failure, description] = [(); 3].map(|()| fields.next().unwrap_or_default().to_owned());
        Self { description, failures: failures.parse().unwrap_or(0), latest_failure }
    }

    fn has_ended(&self) -> bool {
        self.description.is_empty()
    }
}

/// Why the ranks cannot go on together, given the intent of each. `None` if they can.
pub fn conflict(intents: &[Intent]) -> Option<String> {
    let ranks = || intents.iter().enumerate();
    if intents.iter().all(Intent::has_ended) {
        return None;
    }
    let fewest = intents.iter().map(|intent| intent.failures).min()?;
    if let Some((rank, intent)) = ranks().find(|(_, intent)| intent.failures > fewest) {
        return Some(format!("rank {rank} left out a collective, after this error: {}", intent.latest_failure));
    } else if let Some((rank, _)) = ranks().find(|(_, intent)| intent.has_ended()) {
        return Some(format!("rank {rank} has ended without calling it"));
    }
    let (rank, other) = ranks().find(|(_, intent)| intent.description != intents[0].description)?;
    let lines = |intent: &Intent| -> Vec<String> {
        intent.description.split('\n').map(|line| format!("`{line}`")).chain(["nothing more".into()]).collect()
    };
    let (first, other) = lines(&intents[0]).into_iter().zip(lines(other)).find(|(first, other)| first != other)?;
    Some(format!("the ranks disagree: rank 0 has {first}, but rank {rank} has {other}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_names_a_rank_and_the_first_line_that_differs() {
        let between = |intents: &[(&str, u64)]| {
            let intent = |&(description, failures): &(&str, u64)| {
                let intent = Intent { description: description.into(), failures, latest_failure: "bad\0label".into() };
                Intent::from_bytes(&intent.to_bytes())
            };
            let intents: Vec<_> = intents.iter().map(intent).collect();
            let found = conflict(&intents);
            assert_eq!(found.is_none(), intents.iter().all(|intent| intent.digest() == intents[0].digest()));
            found.unwrap_or_default()
        };
        assert_eq!(between(&[("a\nb", 3), ("a\nb", 3)]), "");
        assert_eq!(between(&[("", 0), ("", 1)]), "");
        let disagree = "the ranks disagree: rank 0 has";
        assert_eq!(between(&[("a\nb", 0), ("a\nb", 0), ("a\nc", 0)]), format!("{disagree} `b`, but rank 2 has `c`"));
        assert_eq!(between(&[("a", 0), ("a\nc", 0)]), format!("{disagree} nothing more, but rank 1 has `c`"));
        assert_eq!(between(&[("a", 0), ("", 0)]), "rank 1 has ended without calling it");
        assert_eq!(between(&[("a", 1), ("a", 2)]), "rank 1 left out a collective, after this error: bad label");
    }
}
