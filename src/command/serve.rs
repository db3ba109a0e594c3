//! The main job: serve the metrics, or print them once.

use std::sync::Arc;

use tokio::signal::unix::SignalKind;

use super::print;
use super::session::{Session, listen_for, scope, stop_request};
use crate::cli::Options;
use crate::error::Error;
use crate::{metrics, web};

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
    let listeners = web::bind(&options.web.listen_addresses).await?;
    let router =
        web::router(Arc::clone(&session.live), scope(options), &options.web.telemetry_path);
    web::serve(listeners, &router);

    let follow_signals = async {
        loop {
            let paused = tokio::select! {
                _ = pause.recv() => true,
                _ = resume.recv() => false,
            };
            session.paused.send_replace(paused);
        }
    };
    let work = async {
        tokio::select! {
            result = follow_signals => result,
            () = stop => {
                tracing::info!("stopping");
                Ok(())
            }
            () = session.live.blind_for(options.exit_after) => Err(Error::Failed(format!(
                "no GPU has answered for {} (--driver.exit-after)",
                humantime::format_duration(options.exit_after)
            ))),
        }
    };
    session.run(work).await
}
