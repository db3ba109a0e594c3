//! Reads the files of a configuration, and later tells whether any has changed.
//!
//! Contents are compared, not times: that also sees a swapped link, as in a Kubernetes volume,
//! and two writes within one tick of the clock.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};

use crate::text;

const SIZE_LIMIT: u64 = 1024 * 1024;

#[derive(Default)]
pub struct Sources(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Sources {
    pub fn read(&mut self, path: &Path) -> Result<String, String> {
        let text = text::read_file(path, SIZE_LIMIT);
        self.0.push((path.to_owned(), fingerprint(&text)));
        text
    }

    pub fn have_changed(&self) -> bool {
        // A pipe can be read once, and opening it again could block.
        let is_pipe = |path: &Path| path.metadata().is_ok_and(|meta| meta.file_type().is_fifo());
        !self.0.iter().any(|(path, _)| is_pipe(path))
            && self
                .0
                .iter()
                .any(|(path, seen)| fingerprint(&text::read_file(path, SIZE_LIMIT)) != *seen)
    }
}

fn fingerprint(text: &Result<String, String>) -> Option<Vec<u8>> {
    text.as_ref().ok().map(|text| digest(&SHA256, text.as_bytes()).as_ref().to_vec())
}
