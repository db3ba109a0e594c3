//! The two ways a command can fail, and their exit statuses.

use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A flag or a file that the user has to correct.
    #[error("{0}")]
    Usage(String),
    /// The request was sound, but could not be carried out.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::Usage(_) => ExitCode::from(2),
            Self::Failed(_) => ExitCode::FAILURE,
        }
    }
}
