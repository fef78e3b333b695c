//! The certificates that settings name: authorities to trust, and a client's own.

use std::fs;

use handoff_core::config::{ConfigError, Setting};
use reqwest::{Certificate, Identity};

/// The files with which a client proves who it is.
#[derive(Clone, Copy)]
pub struct ClientCertificate<'a> {
    pub(crate) cert_file: &'a Setting,
    key_file: &'a Setting,
}

impl<'a> ClientCertificate<'a> {
    pub fn new(
        cert_file: &'a Option<Setting>,
        key_file: &'a Option<Setting>,
    ) -> Result<Option<Self>, ConfigError> {
        let files = Setting::pair(
            cert_file.as_ref(),
            key_file.as_ref(),
            "cert_file and key_file",
        )?;
        Ok(files.map(|(cert_file, key_file)| Self {
            cert_file,
            key_file,
        }))
    }

    pub(crate) fn identity(self) -> Result<Identity, ConfigError> {
        let files = [
            self.cert_file.file(fs::read)?,
            self.key_file.file(fs::read)?,
        ];
        Identity::from_pem(&files.join(&b'\n')).map_err(|_| {
            let advice = "give a certificate in PEM, and in key_file its key without a passphrase";
            self.cert_file.error(advice)
        })
    }
}

pub(crate) fn authorities(ca_file: &Setting) -> Result<Vec<Certificate>, ConfigError> {
    let found = Certificate::from_pem_bundle(&ca_file.file(fs::read)?)
        .ok()
        .filter(|found| !found.is_empty());
    found.ok_or_else(|| ca_file.error("this file holds no certificate; give one or more in PEM"))
}
