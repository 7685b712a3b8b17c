//! Masks output that arrives a few lines at a time, where a secret may be wrapped over two of them.

use super::{masked, with_matcher};

/// No secret is wrapped over more than this.
const MAX_HELD_BYTES: usize = 64 << 10;

/// Holds a line back only while its last word could be in the middle of a secret.
#[derive(Default)]
pub struct MaskedStream {
    held: String,
}

impl MaskedStream {
    /// Takes whole lines, and gives those that can be shown by now.
    pub fn push(&mut self, lines: &str) -> String {
        self.held.push_str(lines);
        with_matcher(|matcher| {
            let last = self.held.split_inclusive('\n').rev();
            let open: usize =
                last.take_while(|line| matcher.may_continue(line)).map(str::len).sum();
            let ready = self.held.len() - if open > MAX_HELD_BYTES { 0 } else { open };
            masked(matcher, self.held.drain(..ready).as_str()).into_owned()
        })
    }

    /// Gives what is still held back.
    pub fn flush(&mut self) -> String {
        super::mask(&std::mem::take(&mut self.held)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_arrives_in_pieces_is_hidden_and_other_lines_do_not_wait() {
        crate::secrets::remember("wrapped1 overthree2 lines3");
        let mut stream = MaskedStream::default();
        let pieces = ["plain\nis=wrapped1\n", "  overthree2\n", "lines3.\n", "not wrapped1\n"];
        let shown = pieces.map(|lines| stream.push(lines));
        assert_eq!(shown, ["plain\n", "", "is=(sensitive).\n", ""]);
        assert_eq!(stream.flush(), "not wrapped1\n");
    }
}
