//! `handoff init`.

use std::fs::File;
use std::io::{ErrorKind, Write};

use crate::cli::Common;
use crate::{Exit, Result};

pub fn run(common: &Common) -> Result<()> {
    let path = common.config.display();
    let file = File::create_new(&common.config);
    match file.and_then(|mut file| file.write_all(include_bytes!("starter.yaml"))) {
        Ok(()) => eprintln!(
            "Wrote {path}. Put in your org's URL, set SF_CLIENT_ID and SF_CLIENT_SECRET, then run `handoff check`."
        ),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(Exit::Failed(format!(
                "{path} exists already, and is left as it is; name another file with -c"
            )));
        }
        Err(error) => return Err(Exit::Failed(format!("cannot write {path}: {error}"))),
    }
    Ok(())
}
