//! `record`: saves the frames, for a bug report or a replay.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind, Write};

use tokio::sync::Notify;

use super::session::{Session, stop_request};
use crate::cli::{Options, RecordArgs};
use crate::clock;
use crate::error::Error;
use crate::gpu::Frame;
use crate::source::recording::{Encoder, SIZE_LIMIT};

/// Each line is written as it comes, so a recording of a machine that then hangs is not lost.
struct Recorder {
    file: File,
    encoder: Encoder,
    size: u64,
}

impl Recorder {
    fn write(&mut self, line: serde_json::Result<String>) -> io::Result<()> {
        let line = line?;
        self.size += line.len() as u64;
        if self.size > SIZE_LIMIT {
            let limit = SIZE_LIMIT >> 20;
            return Err(io::Error::other(format!(
                "stopped at the limit of {limit} MiB; it will play"
            )));
        }
        self.file.write_all(line.as_bytes())
    }
}

pub async fn run(options: &Options, arguments: &RecordArgs) -> Result<(), Error> {
    let stop = stop_request()?;
    let session = Session::new(options)?;
    let path = arguments.file.display();
    let opened = if arguments.force {
        File::create(&arguments.file)
    } else {
        File::create_new(&arguments.file)
    };
    let file = opened.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Error::Usage(format!("{path} exists; --force overwrites it")),
        _ => Error::Usage(format!("cannot create {path}: {error}")),
    })?;

    let encoder = Encoder::new(clock::now(), arguments.keep_uuids);
    let mut recorder = Recorder { file, encoder, size: 0 };
    let result = RefCell::new(recorder.write(Encoder::header()));
    let (recorder, failed) = (RefCell::new(recorder), Notify::new());
    let save = |frame: &Frame| {
        let (mut recorder, mut result) = (recorder.borrow_mut(), result.borrow_mut());
        if result.is_ok() {
            let line = recorder.encoder.line(frame.clone());
            *result = recorder.write(line);
        }
        if result.is_err() {
            failed.notify_one();
        }
    };
    let span = humantime::format_duration(arguments.duration);
    let _ = writeln!(io::stderr(), "Recording for {span}; Ctrl-C ends it sooner.");
    let end = async {
        tokio::select! {
            () = tokio::time::sleep(arguments.duration) => {}
            () = stop => {}
            () = failed.notified() => {}
        }
    };
    session.run_tapped(save, end).await;
    result.into_inner().map_err(|error| Error::Failed(format!("{path}: {error}")))
}
