//! `healthcheck`: probes a running exporter, for an image that has no shell.

use std::io::ErrorKind;

use super::print;
use crate::cli::{HealthcheckArgs, Options};
use crate::error::Error;
use crate::web::probe::{self, Answer};
use crate::web::{HEALTHY, ListenAddress, READY};

pub async fn run(options: &Options, arguments: &HealthcheckArgs) -> Result<(), Error> {
    for address in &options.web.listen_addresses {
        check(address, arguments).await?;
    }
    print(if arguments.ready { "ready\n" } else { "healthy\n" })
}

async fn check(address: &ListenAddress, arguments: &HealthcheckArgs) -> Result<(), Error> {
    if address.port == 0 {
        return Err(Error::Usage(format!("--web.listen-address {address}: give the real port")));
    }
    let path = if arguments.ready { READY } else { HEALTHY };
    let failure = match tokio::time::timeout(arguments.timeout, probe::ask(address, path)).await {
        Ok(Ok(Answer::Status(200))) => return Ok(()),
        // The thread that shakes hands is the one that serves, so this shows as much as the route.
        Ok(Ok(Answer::WantsCertificate)) if !arguments.ready => return Ok(()),
        Ok(Ok(Answer::WantsCertificate)) => {
            "it requires a client certificate, so --ready cannot be checked".to_owned()
        }
        Ok(Ok(Answer::Status(status))) => format!("{path} gave HTTP status {status}"),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => format!(
            "{error}; if it listens elsewhere, give this command the same --web.listen-address \
             or CUDA_EXPORTER_WEB_LISTEN_ADDRESS"
        ),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {}", humantime::format_duration(arguments.timeout)),
    };
    Err(Error::Failed(format!("the exporter at {address}: {failure}")))
}
