//! `.edit`, which hands a statement to the user's editor.

use std::io::{self, Write};
use std::process::Command;

/// What the user has saved. Only the user can read the file, since a statement may hold a secret.
pub fn edited(text: &str) -> io::Result<String> {
    let chosen =
        ["VISUAL", "EDITOR"].iter().filter_map(|name| std::env::var(name).ok()).find(|own| !own.trim().is_empty());
    let editor = chosen.unwrap_or_else(|| if cfg!(windows) { "notepad" } else { "vi" }.to_owned());
    let mut file = tempfile::Builder::new().suffix(".sql").tempfile()?;
    file.write_all(text.as_bytes())?;
    let (path, mut words) = (file.into_temp_path(), editor.split_whitespace());
    let status = Command::new(words.next().unwrap_or_default()).args(words).arg(&path).status();
    match status.map_err(|error| io::Error::other(format!("cannot start the editor {editor}: {error}")))? {
        status if status.success() => Ok(std::fs::read_to_string(&path)?.trim_end().to_owned()),
        status => Err(io::Error::other(format!("the editor {editor} ended with {status}"))),
    }
}
