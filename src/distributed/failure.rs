//! Why a job failed. Ballista carries only a text, so our errors travel inside one.

use datafusion::error::DataFusionError;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::error::{Error, ErrorClass, ErrorKind};

const OPENING: &str = "[nunatak:";
/// With these escaped, a text survives being quoted any number of times.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\'').add(b'\\').add(b'[').add(b']');
const LOST: &str = "Lost";

#[derive(Debug, Clone)]
pub(super) enum Failure {
    /// An executor has gone with results that were needed. The job can run again.
    Lost(String),
    Error(Error),
}

impl Failure {
    /// The one that `text` carries, if any.
    pub fn find(text: &str) -> Option<Self> {
        let (name, message) = text.split_once(OPENING)?.1.split_once(']')?.0.split_once(':')?;
        let message = percent_decode_str(message).decode_utf8_lossy();
        match ErrorClass::ALL.iter().find(|class| class.name() == name) {
            Some(class) => Some(Self::Error(Error::of(*class, message))),
            None => (name == LOST).then(|| Self::Lost(message.into_owned())),
        }
    }

    /// Of a task. One that an input has already described stays as it is.
    pub fn of(error: Error) -> Self {
        Self::find(error.message()).unwrap_or(Self::Error(error))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        let text = |name: &str, message| format!("{OPENING}{name}:{}]", utf8_percent_encode(message, ESCAPED));
        match &failure {
            Failure::Lost(cause) => Self::Execution(text(LOST, cause)),
            // Ballista tries such a task again.
            Failure::Error(error) if error.kind() == ErrorKind::Io => {
                Self::IoError(std::io::Error::other(text(error.class().name(), error.message())))
            }
            Failure::Error(error) => Self::Execution(text(error.class().name(), error.message())),
        }
    }
}
