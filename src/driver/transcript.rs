//! What Terraform prints, kept within a bound.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How much of a run's output is kept.
const MAX_RUN_BYTES: usize = 256 << 10;

/// The output of all the commands of one run. Clones share it.
#[derive(Clone)]
pub struct Transcript(Arc<Mutex<Clipped>>);

impl Default for Transcript {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Clipped::new(MAX_RUN_BYTES))))
    }
}

impl Transcript {
    pub fn push(&self, lines: &str) {
        self.lock().push(lines);
    }

    pub fn text(&self) -> String {
        self.lock().text()
    }

    fn lock(&self) -> MutexGuard<'_, Clipped> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Text that loses its middle when it outgrows a limit. The start has the plan, and the end has the
/// errors.
pub struct Clipped {
    half: usize,
    head: String,
    tail: String,
    left_out: usize,
}

impl Clipped {
    pub fn new(limit: usize) -> Self {
        Self { half: limit / 2, head: String::new(), tail: String::new(), left_out: 0 }
    }

    pub fn push(&mut self, mut text: &str) {
        if self.tail.is_empty() {
            let fits = text.floor_char_boundary(self.half - self.head.len());
            self.head.push_str(&text[..fits]);
            text = &text[fits..];
        }
        self.tail.push_str(text);
        if self.tail.len() > self.half {
            let excess = self.tail.ceil_char_boundary(self.tail.len() - self.half);
            self.tail.drain(..excess);
            self.left_out += excess;
        }
    }

    pub fn text(&self) -> String {
        match self.left_out {
            0 => format!("{}{}", self.head, self.tail),
            bytes => format!("{}\n[{bytes} bytes left out]\n{}", self.head, self.tail),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_keeps_its_start_and_its_end() {
        let mut clipped = Clipped::new(8);
        clipped.push("abcdef");
        assert_eq!(clipped.text(), "abcdef");
        clipped.push("éééé!");
        assert_eq!(clipped.text(), "abcd\n[8 bytes left out]\né!");
    }
}
