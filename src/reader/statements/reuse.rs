//! Whether a statement's new entries tend to be read again. A read set costs several times a simple statement, and
//! is wasted on an entry that is read once.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// How many entries the balance remembers.
const MEMORY: i32 = 32;

/// Falls by one for each new entry, and rises by two for each that is read again.
pub(super) struct Reuse(AtomicI32);

impl Default for Reuse {
    fn default() -> Self {
        Self(AtomicI32::new(MEMORY))
    }
}

impl Reuse {
    pub fn note_new_entry(&self) {
        self.add(-1);
    }

    pub fn note_second_read(&self) {
        self.add(2);
    }

    pub fn is_likely(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    fn add(&self, change: i32) {
        let _ =
            self.0.fetch_update(Relaxed, Relaxed, |balance| Some((balance + change).clamp(-MEMORY, MEMORY)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_likely_while_half_of_the_new_entries_are_read_again() {
        let reuse = Reuse::default();
        for (read_again_of_five, expected) in [(3, true), (2, false), (0, false), (3, true)] {
            for entry in 0..1000 {
                reuse.note_new_entry();
                (entry % 5 < read_again_of_five).then(|| reuse.note_second_read());
            }
            assert_eq!(reuse.is_likely(), expected, "{read_again_of_five}");
        }
    }
}
