//! Why TLS failed, in plain words. rustls says it in its own types, deep inside other errors.

use std::{error::Error, io};

use rustls::{CertificateError, InconsistentKeys};

#[derive(Debug, thiserror::Error)]
pub enum TlsFailure {
    #[error("no trusted authority has signed the server's certificate")]
    Untrusted,
    #[error("the server's certificate is for another name")]
    OtherName,
    #[error("the server's certificate has expired or is not valid yet; renew it, or correct this machine's clock")]
    Expired,
    #[error(
        "the certificate is of X.509 version 1, which is not supported; issue it again with any extension, such as extendedKeyUsage"
    )]
    FirstVersion,
    #[error("the server's certificate is that of an authority, which is not supported; issue one with CA:FALSE")]
    Authority,
    #[error("the client certificate does not belong to the key; check client-certificate and client-key")]
    OtherKey,
    #[error("the server does not speak TLS; check the port, and whether the URL should start with http://")]
    Plain,
    #[error("TLS failed: {0}")]
    Other(rustls::Error),
}

impl TlsFailure {
    pub fn within(error: &(dyn Error + 'static)) -> Option<Self> {
        // `source` skips the error that an I/O error wraps.
        let causes = std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as &dyn Error),
            None => error.source(),
        });
        causes.filter_map(|cause| cause.downcast_ref()).map(Self::of).next()
    }

    fn of(error: &rustls::Error) -> Self {
        use CertificateError::*;
        match error {
            rustls::Error::InvalidCertificate(problem) => match problem {
                UnknownIssuer | BadSignature => Self::Untrusted,
                NotValidForName | NotValidForNameContext { .. } => Self::OtherName,
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => Self::Expired,
                // These two are webpki's, which rustls passes on without a type.
                Other(other) if other.to_string().contains("UnsupportedCertVersion") => Self::FirstVersion,
                Other(other) if other.to_string().contains("CaUsedAsEndEntity") => Self::Authority,
                _ => Self::Other(error.clone()),
            },
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => Self::OtherKey,
            rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => Self::Plain,
            _ => Self::Other(error.clone()),
        }
    }
}
