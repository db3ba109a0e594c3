//! `--web.config.file`: the settings in force, and taking up changes to them.
//!
//! The files are looked at when a client comes, so nothing runs while the exporter is idle.

mod clients;
mod file;
mod settings;
mod sources;
mod tls;
mod x509;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use settings::Settings;
use sources::Sources;
use tracing::{error, info, warn};

use super::lock;
use crate::error::Error;

const CHECK_GAP: Duration = Duration::from_secs(1);

pub struct Config(Mutex<State>);

struct State {
    settings: Arc<Settings>,
    watch: Option<Watch>,
}

struct Watch {
    path: PathBuf,
    /// What the last attempt read, whether or not it succeeded.
    sources: Sources,
    checked: Instant,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else {
            return Ok(Self(Mutex::new(State { settings: Arc::default(), watch: None })));
        };
        let mut sources = Sources::default();
        let settings = Settings::read(path, &mut sources).map_err(|reason| {
            Error::Usage(format!("--web.config.file {}: {reason}", path.display()))
        })?;
        announce(&settings, "web configuration loaded");
        let watch = Watch { path: path.to_owned(), sources, checked: Instant::now() };
        Ok(Self(Mutex::new(State { settings: Arc::new(settings), watch: Some(watch) })))
    }

    pub(super) fn current(&self) -> Arc<Settings> {
        let State { settings, watch } = &mut *lock(&self.0);
        if let Some(watch) = watch.as_mut().filter(|watch| watch.checked.elapsed() >= CHECK_GAP) {
            if watch.sources.have_changed() {
                watch.reload(settings);
            }
            watch.checked = Instant::now();
        }
        Arc::clone(settings)
    }
}

impl Watch {
    fn reload(&mut self, current: &mut Arc<Settings>) {
        self.sources = Sources::default();
        match Settings::read(&self.path, &mut self.sources).and_then(|new| new.succeed(current)) {
            Ok(new) => {
                announce(&new, "web configuration reloaded");
                *current = Arc::new(new);
            }
            Err(reason) => error!(
                file = %self.path.display(),
                error = reason,
                "cannot reload the web configuration; the last good one stays"
            ),
        }
    }
}

fn announce(settings: &Settings, event: &str) {
    let tls = settings.tls.as_ref();
    info!(
        tls = tls.is_some(),
        client_certificate_required = tls.is_some_and(|tls| tls.clients.is_required()),
        users = settings.users.len(),
        "{event}"
    );
    for caveat in &settings.caveats {
        warn!(caveat, "web configuration has a weak or unsupported setting");
    }
}
