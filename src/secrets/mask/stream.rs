//! Masks output that arrives in pieces, where a secret may lie across two of them, or across a gap.

use super::matcher::Matcher;
use super::{mask, secrets_in, with_matcher};
use crate::process::Printed;

/// No secret is wrapped over more than this.
const MAX_HELD_BYTES: usize = 64 << 10;
/// After a gap, how much more may be dropped so that the text resumes with a whole line.
const MAX_LINE_REST_BYTES: usize = 4096;

/// Cuts output anew, into segments that no secret straddles, so that each can be masked alone.
///
/// It holds a line back only while its last word could be in the middle of a secret. On both sides
/// of a gap it drops what could be a part of one, since a part cannot be recognised.
#[derive(Default)]
pub struct Segmenter {
    held: String,
    /// The bytes left out so far, while `held` begins at a gap.
    gap: Option<u64>,
}

impl Segmenter {
    /// Gives the text that is ready by now, not masked.
    pub fn push(&mut self, printed: Printed) -> String {
        match printed {
            Printed::Lines(lines) => self.held.push_str(lines),
            Printed::Gap(bytes) => {
                *self.gap.get_or_insert(0) += bytes + self.held.len() as u64;
                self.held.clear();
            }
        }
        if self.gap.is_some() && self.held.len() < 2 * MAX_HELD_BYTES + MAX_LINE_REST_BYTES {
            return String::new();
        }
        with_matcher(|matcher| {
            let notice = self.close_gap(matcher);
            let last = self.held.split_inclusive('\n').rev();
            let is_open = |line: &&str| !line.ends_with('\n') || matcher.may_continue(line);
            let ready = match last.take_while(is_open).map(str::len).sum() {
                open @ ..=MAX_HELD_BYTES => self.held.len() - open,
                _ => safe_cut(matcher, &self.held, self.held.len() - MAX_HELD_BYTES),
            };
            notice + self.held.drain(..ready).as_str()
        })
    }

    /// Gives what is still held back.
    pub fn flush(&mut self) -> String {
        with_matcher(|matcher| self.close_gap(matcher)) + std::mem::take(&mut self.held).as_str()
    }

    /// Drops the text that a secret which began in the gap could reach, and gives the gap's notice.
    fn close_gap(&mut self, matcher: &Matcher) -> String {
        let Some(skipped) = self.gap.take() else { return String::new() };
        let mut rest = self.held.bytes().skip(MAX_HELD_BYTES).take(MAX_LINE_REST_BYTES);
        let line_rest = rest.position(|byte| byte == b'\n').map_or(0, |at| at + 1);
        let cut = safe_cut(matcher, &self.held, MAX_HELD_BYTES + line_rest);
        self.held.drain(..cut);
        format!("[{} bytes left out]\n", skipped + cut as u64)
    }
}

/// The first place in `text`, from `earliest` on, that is inside no secret.
fn safe_cut(matcher: &Matcher, text: &str, earliest: usize) -> usize {
    let mut found = secrets_in(matcher, text);
    found.sort_by_key(|secret| secret.start);
    let start = text.ceil_char_boundary(earliest.min(text.len()));
    found.iter().fold(start, |cut, it| if it.start < cut { cut.max(it.end) } else { cut })
}

/// A [`Segmenter`] whose segments are masked.
#[derive(Default)]
pub struct MaskedStream(Segmenter);

impl MaskedStream {
    /// Gives the text that can be shown by now.
    pub fn push(&mut self, printed: Printed) -> String {
        mask(&self.0.push(printed)).into_owned()
    }

    /// Gives what is still held back.
    pub fn flush(&mut self) -> String {
        mask(&self.0.flush()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::remember;

    fn shown(pieces: &[Printed]) -> String {
        let mut stream = MaskedStream::default();
        String::from_iter(pieces.iter().map(|it| stream.push(*it))) + stream.flush().as_str()
    }

    #[test]
    fn a_secret_that_arrives_in_pieces_is_hidden_and_other_lines_do_not_wait() {
        remember("wrapped1 overthree2 lines3");
        let mut stream = MaskedStream::default();
        let pieces = ["plain\nis=wrapped1\n", "  overthree2\n", "lines3.\n", "not wrapped1\n"];
        let shown = pieces.map(|lines| stream.push(Printed::Lines(lines)));
        assert_eq!(shown, ["plain\n", "", "is=(sensitive).\n", ""]);
        assert_eq!(stream.flush(), "not wrapped1\n");
    }

    #[test]
    fn no_part_of_a_secret_shows_beside_a_gap() {
        remember("beforegap1 aftergap2");
        // The second secret lies across the line at which the text would otherwise resume.
        let filler = "-".repeat(MAX_HELD_BYTES);
        for lines in [1, MAX_HELD_BYTES] {
            let end = "end\n".repeat(lines);
            let after = format!("tergap2\n{filler}beforegap1\naftergap2{end}");
            let pieces =
                [Printed::Lines("start\nbeforegap1\n"), Printed::Gap(5), Printed::Lines(&after)];
            let left_out = "beforegap1\n".len() + 5 + after.len() - end.len();
            assert!(shown(&pieces) == format!("start\n[{left_out} bytes left out]\n{end}"));
        }
    }

    #[test]
    fn a_secret_is_hidden_wherever_a_very_long_line_is_cut() {
        remember("inalongline");
        let (dashes, rest) = ("-".repeat(MAX_HELD_BYTES), "-".repeat(MAX_HELD_BYTES - 10));
        let first = format!("{dashes}inalongline{rest}inalo");
        let text = shown(&[Printed::Lines(&first), Printed::Lines("ngline\n")]);
        assert_eq!(text.replace('-', ""), "(sensitive)(sensitive)\n");
    }
}
