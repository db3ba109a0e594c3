//! The main job: serve the metrics, or print them once.

use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::signal::unix::SignalKind;

use super::print;
use super::session::{Session, listen_for, scope, stop_request};
use crate::cli::Options;
use crate::error::Error;
use crate::{footprint, metrics, web};

pub async fn once(options: &Options) -> Result<(), Error> {
    let snapshot = Session::new(options)?.first_look().await;
    print(metrics::render(&snapshot, &scope(options)))
}

pub async fn run(options: &Options) -> Result<(), Error> {
    // Before the port opens: until it is handled, each of these signals ends the process.
    let stop = stop_request()?;
    let mut pause = listen_for(SignalKind::user_defined1())?;
    let mut resume = listen_for(SignalKind::user_defined2())?;

    let session = Session::new(options)?;
    let server = start_server(options, &session)?;

    let follow_signals = async {
        loop {
            let paused = tokio::select! {
                _ = pause.recv() => true,
                _ = resume.recv() => false,
            };
            session.paused.send_replace(paused);
        }
    };
    let finish_starting = async {
        session.live.ready().await;
        tell_systemd(NotifyState::Ready);
        footprint::shed_startup_pages();
        std::future::pending().await
    };
    let work = async {
        let result = tokio::select! {
            never = follow_signals => never,
            never = finish_starting => never,
            () = stop => {
                tracing::info!("stopping");
                Ok(())
            }
            () = session.live.blind_for(options.exit_after) => Err(Error::Failed(format!(
                "no GPU has answered for {} (--driver.exit-after)",
                humantime::format_duration(options.exit_after)
            ))),
        };
        tell_systemd(NotifyState::Stopping);
        server.stop().await;
        result
    };
    session.run(work).await
}

fn start_server(options: &Options, session: &Session) -> Result<web::Server, Error> {
    let flags = &options.web;
    // First, so that a bad file never opens a port.
    let config = web::Config::load(flags.config_file.as_deref())?;
    let listeners = match flags.systemd_socket {
        true => web::from_systemd()?,
        false => web::bind(&flags.listen_addresses)?,
    };
    let routes = web::router(Arc::clone(&session.live), scope(options), &flags.telemetry_path);
    Ok(web::Server::start(listeners, config, routes))
}

/// Does nothing unless the unit has `Type=notify`.
fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
