//! What can be said of the certificate in a `kubernetes.io/tls` Secret. Nothing of the key is kept.

use std::borrow::Cow;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::Decode,
    spki::SubjectPublicKeyInfoRef,
    time::Time,
};

use crate::{config::settings::Certificates, model::later};

pub const CERTIFICATE_KEY: &str = "tls.crt";

/// The first of a chain, which is the one that the key belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Certificate {
    Unparsable,
    Parsed { starts: Timestamp, expires: Timestamp, key: KeyFit },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyFit {
    Fits,
    Differs,
    /// The key is encrypted or of a rare kind, or certificates are only reported.
    Unchecked,
}

impl Certificate {
    /// `None` for any other source.
    pub(super) fn read(json: &[u8], mode: Certificates) -> Option<Self> {
        #[derive(Deserialize)]
        struct Data {
            #[serde(rename = "tls.crt")]
            certificate: ByteString,
            #[serde(rename = "tls.key")]
            key: Option<ByteString>,
        }
        #[derive(Deserialize)]
        struct Secret {
            r#type: String,
            data: Data,
        }
        let Secret { r#type, data } = serde_json::from_slice(json).ok()?;
        let key = if mode == Certificates::Guard { data.key.unwrap_or_default() } else { ByteString::default() };
        (r#type == "kubernetes.io/tls").then(|| Self::parse(&data.certificate.0, &key.0).unwrap_or(Self::Unparsable))
    }

    fn parse(certificate: &[u8], key: &[u8]) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(pem_text(certificate).as_bytes()).ok()?;
        let certificate = CertificateInner::<Raw>::from_der(&der).ok()?;
        let body = certificate.tbs_certificate();
        let public = body.subject_public_key_info().subject_public_key.raw_bytes();
        let key = match public_key(key) {
            Some(its) if its == public => KeyFit::Fits,
            // A compressed point is another spelling of what may be the same key.
            Some(_) if public.len() % 2 == 0 || !matches!(public.first(), Some(2 | 3)) => KeyFit::Differs,
            _ => KeyFit::Unchecked,
        };
        let date = |time: Time| later(Timestamp::UNIX_EPOCH, time.to_unix_duration());
        Some(Self::Parsed { starts: date(body.validity().not_before), expires: date(body.validity().not_after), key })
    }

    pub fn expires(self) -> Option<Timestamp> {
        if let Self::Parsed { expires, .. } = self { Some(expires) } else { None }
    }
}

fn public_key(pem: &[u8]) -> Option<Vec<u8>> {
    #[expect(deprecated, reason = "kube uses this provider, and the binary should hold only one")]
    let provider = rustls::crypto::ring::default_provider();
    let key =
        provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(pem_text(pem).as_bytes()).ok()?).ok()?;
    Some(SubjectPublicKeyInfoRef::from_der(&key.public_key()?).ok()?.subject_public_key.raw_bytes().to_vec())
}

/// An editor may have saved the PEM with a byte-order mark.
fn pem_text(pem: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_with_bom_removal(pem).0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: &str) -> String {
        std::fs::read_to_string(format!("{}/tests/fixtures/certificates/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    fn read(certificate: &str, key: &str, kind: &str) -> Option<Certificate> {
        let [certificate, key] = [certificate, key].map(|text| ByteString(text.into()));
        let secret = serde_json::json!({"type": kind, "data": {"tls.crt": certificate, "tls.key": key}});
        Certificate::read(secret.to_string().as_bytes(), Certificates::Guard)
    }

    #[test]
    fn reads_the_usual_encodings_and_lets_a_rare_key_through() {
        let (rsa, ecdsa, ecdsa_key) = (file("rsa.crt"), file("ecdsa.crt"), file("ecdsa.key"));
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n").trim_end());
        let parameters = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
        for (name, certificate, key, expected) in [
            ("RSA", &rsa, &file("rsa.key"), "2091 Fits"),
            ("RSA in PKCS #1", &rsa, &file("rsa-pkcs1.key"), "2091 Fits"),
            ("ECDSA", &ecdsa, &ecdsa_key, "2092 Fits"),
            (
                "ECDSA as openssl ecparam writes it",
                &ecdsa,
                &format!("{parameters}{}", file("ecdsa-sec1.key")),
                "2092 Fits",
            ),
            ("Ed25519", &file("ed25519.crt"), &file("ed25519.key"), "2093 Fits"),
            ("a chain with notes", &format!("subject=test\n{ecdsa}\n{rsa}"), &ecdsa_key, "2092 Fits"),
            ("saved on Windows", &windows(&ecdsa), &windows(&ecdsa_key), "2092 Fits"),
            ("a chain in the wrong order", &format!("{rsa}{ecdsa}"), &ecdsa_key, "2091 Differs"),
            ("another key", &file("ed25519.crt"), &ecdsa_key, "2093 Differs"),
            ("a rare curve", &file("p521.crt"), &file("p521.key"), "2094 Unchecked"),
            ("an encrypted key", &ecdsa, &ecdsa_key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "2092 Unchecked"),
            ("no certificate", &String::new(), &ecdsa_key, "Unparsable"),
            ("a key in its place", &ecdsa_key, &ecdsa_key, "Unparsable"),
            ("a line is missing", &ecdsa.replacen(ecdsa.lines().nth(2).unwrap(), "", 1), &ecdsa_key, "Unparsable"),
        ] {
            let found = match read(certificate, key, "kubernetes.io/tls").unwrap() {
                Certificate::Parsed { expires, key, .. } => format!("{} {key:?}", expires.strftime("%Y")),
                Certificate::Unparsable => "Unparsable".into(),
            };
            assert_eq!(found, expected, "{name}");
        }
        assert_eq!(read(&ecdsa, &ecdsa_key, "Opaque"), None);
    }

    #[test]
    fn damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let damaged = |random: &mut fastrand::Rng, name| {
            let mut bytes = file(name).into_bytes();
            let at = random.usize(..bytes.len());
            bytes[at] = random.alphanumeric() as u8;
            bytes
        };
        let parsed = (0..1000).filter_map(|_| {
            Certificate::parse(&damaged(&mut random, "ecdsa.crt"), &damaged(&mut random, "ed25519.key"))
        });
        assert!((100..1000).contains(&parsed.count()));
    }
}
