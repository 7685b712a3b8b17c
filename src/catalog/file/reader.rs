//! Reads a catalog's files without ever mistaking an accident for a removal.
//!
//! It waits for writes to settle, gives a vanished file time to come back, and keeps for each file
//! the last content that made sense.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::contents::Contents;
use super::definitions::FileDefinitions;
use super::limits::{MAX_DEFINITIONS, too_many_definitions};
use super::listing::{FileListing, Stamp, list};
use crate::config::syntax::{self, Format};
use crate::task::Digest;
use crate::text;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// How long the files must stay as they are before they are read.
const QUIET: Duration = Duration::from_millis(200);
/// How long a file must stay away before it counts as deleted.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How long a file that never settles can hold up the others.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(4);
const PROBLEMS_SHOWN: usize = 3;

#[derive(Clone, Default)]
pub struct Reading {
    /// `None` until every file has been understood once.
    pub contents: Option<Arc<Contents>>,
    /// Why some or all of the contents may be out of date.
    pub problem: Option<String>,
}

impl Reading {
    pub fn is_same(&self, other: &Self) -> bool {
        let address = |reading: &Self| reading.contents.as_ref().map(Arc::as_ptr);
        address(self) == address(other) && self.problem == other.problem
    }
}

pub struct FileReader {
    path: PathBuf,
    /// The listing that was last read in full.
    listed: Option<FileListing>,
    /// The last good content of each file.
    files: BTreeMap<PathBuf, LoadedFile>,
    contents: Option<Arc<Contents>>,
    /// Whether `files` has changed since `contents` was made from it.
    dirty: bool,
}

struct LoadedFile {
    digest: Digest,
    definitions: FileDefinitions,
    missing_since: Option<Instant>,
}

impl FileReader {
    pub fn new(path: PathBuf) -> Self {
        Self { path, listed: None, files: BTreeMap::new(), contents: None, dirty: true }
    }

    /// Whether metadata alone shows that there is something new to read.
    pub fn is_behind(&self) -> bool {
        list(&self.path).ok() != self.listed
    }

    /// Blocks while the files are changing, for a few seconds at most.
    pub fn read(&mut self) -> Reading {
        let mut problems = match self.settle() {
            Ok(listing) => self.take_in(listing),
            Err(problem) => vec![problem],
        };
        if problems.len() > PROBLEMS_SHOWN {
            let more = problems.split_off(PROBLEMS_SHOWN).len();
            problems.push(format!("and {more} more"));
        }
        let problem = (!problems.is_empty()).then(|| problems.join(" | "));
        Reading { contents: self.contents.clone(), problem }
    }

    /// Waits for a listing that has stopped changing. If the timeout comes first, the stamps are
    /// those of a moment ago, so that `load` can tell which files are still being written.
    fn settle(&mut self) -> Result<FileListing, String> {
        let began = Instant::now();
        let mut listing = self.list_files();
        let is_old =
            |listing: &FileListing| listing.values().flatten().all(|at| at.is_older_than(QUIET));
        // Ages spare a start the wait. They are not trusted later: a file server has its own clock.
        let mut quiet = match self.listed.take() {
            Some(known) => listing.as_ref() == Ok(&known),
            None => self.contents.is_none() && listing.as_ref().is_ok_and(is_old),
        };
        loop {
            let may_return = match &listing {
                Ok(_) => self.files.values().any(LoadedFile::may_return),
                Err(_) => !self.files.is_empty() && began.elapsed() < GRACE_PERIOD,
            };
            if quiet && !may_return {
                return listing;
            }
            thread::sleep(QUIET);
            let next = self.list_files();
            if began.elapsed() > SETTLE_TIMEOUT {
                let earlier = listing.unwrap_or_default();
                let backdate = |(path, stamp)| {
                    let stamp = earlier.get(&path).cloned().unwrap_or(stamp);
                    (path, stamp)
                };
                return Ok(next?.into_iter().map(backdate).collect());
            }
            quiet = next == listing;
            listing = next;
        }
    }

    /// Lists the files, and notes since when each known one has been missing.
    fn list_files(&mut self) -> Result<FileListing, String> {
        let listing = list(&self.path);
        for (path, file) in &mut self.files {
            // While the directory itself is away, nothing is known of its files.
            let missing = listing.as_ref().is_ok_and(|listing| !listing.contains_key(path));
            file.missing_since = missing.then(|| file.missing_since.unwrap_or_else(Instant::now));
        }
        listing
    }

    /// Brings `files` and `contents` up to date, and returns the problems.
    fn take_in(&mut self, listing: FileListing) -> Vec<String> {
        let (mut problems, mut defined) = (Vec::new(), 0);
        for (path, stamp) in &listing {
            problems.extend(stamp.clone().and_then(|at| self.load(path, at)).err());
            defined += self.files.get(path).map_or(0, |file| file.definitions.count());
            // The remaining files are not loaded, and the whole catalog stays as it last was.
            if defined > MAX_DEFINITIONS {
                self.listed = Some(listing);
                return vec![too_many_definitions(&self.path.display().to_string())];
            }
        }

        // A file that has never been understood may hold anything: the rest of a first answer, or
        // the services of a file that was just renamed to it.
        let all_understood = listing.keys().all(|path| self.files.contains_key(path));
        if all_understood {
            let known = self.files.len();
            self.files.retain(|_, file| file.missing_since.is_none() || file.may_return());
            self.dirty |= self.files.len() < known;
        }
        if self.dirty && (all_understood || self.contents.is_some()) {
            let previous = self.contents.clone().unwrap_or_default();
            match previous.join(self.files.values().map(|file| &file.definitions)) {
                Ok(contents) => (self.contents, self.dirty) = (Some(Arc::new(contents)), false),
                Err(conflict) => problems.push(format!("{conflict:#}")),
            }
        }
        self.listed = Some(listing);
        problems
    }

    fn load(&mut self, path: &Path, listed: Stamp) -> Result<(), String> {
        let name = path.display().to_string();
        let format = Format::of(path).ok_or_else(|| format!("{name} must end in .json or .hcl"))?;
        let text = text::read(path, MAX_FILE_BYTES).map_err(|error| error.to_string())?;
        let digest = Digest::of(&text);
        if self.files.get(path).is_some_and(|file| file.digest == digest) {
            return Ok(());
        }
        if Stamp::of(path)?.was_written_since(listed) {
            return Err(format!("{name} is still being written"));
        }
        if text.trim().is_empty() {
            return Err(format!(
                "{name} is empty; to define nothing, delete it or give it an empty `services` list"
            ));
        }
        let definitions = syntax::parse(format, &name, &text)
            .and_then(|root| FileDefinitions::read(&root))
            .map_err(|error| format!("{error:#}"))?;
        self.files.insert(path.to_owned(), LoadedFile { digest, definitions, missing_since: None });
        self.dirty = true;
        Ok(())
    }
}

impl LoadedFile {
    fn may_return(&self) -> bool {
        self.missing_since.is_some_and(|since| since.elapsed() < GRACE_PERIOD)
    }
}
