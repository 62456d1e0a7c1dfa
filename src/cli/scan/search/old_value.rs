//! The value that is about to be revoked, as people save it or pipe it in.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;

use super::matcher::ValueMatcher;

/// A shorter value would turn up by chance, above all in base64.
pub const SHORTEST: usize = 8;
const LONGEST: usize = 16 * 1024;

/// `-` is standard input.
pub fn read(path: &Path) -> Result<ValueMatcher> {
    let mut bytes = Vec::new();
    let most = LONGEST as u64 + 1;
    let (name, result) = if path == Path::new("-") {
        ("standard input", std::io::stdin().take(most).read_to_end(&mut bytes))
    } else {
        // The path is not repeated, since someone may have typed the value in its place.
        ("the --old-value-file", File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)))
    };
    result.with_context(|| format!("cannot read {name}"))?;
    ValueMatcher::any_of(&readings(&bytes).with_context(|| format!("cannot search for the value in {name}"))?)
}

/// Everything that these bytes may stand for. To search for the wrong one would find nothing, and pass.
fn readings(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    ensure!(bytes.len() <= LONGEST, "it is longer than {} KiB. Give only the part that is secret", LONGEST / 1024);
    let (text, _, is_binary) = encoding_rs::UTF_8.decode(bytes);
    let value = if is_binary { bytes } else { text.as_bytes() }.trim_ascii();
    ensure!(
        value.len() >= SHORTEST,
        "it is too short, and would be found by chance. It must have {SHORTEST} bytes; check that it is the old value"
    );
    let mut readings = vec![value.to_vec()];
    if !is_binary && text.trim_ascii().contains('\r') {
        readings.push(text.trim_ascii().replace("\r\n", "\n").into());
    }
    // `kubectl get secret` prints base64.
    if let Ok(decoded) = BASE64_STANDARD.decode(value)
        && decoded.trim_ascii().len() >= SHORTEST
    {
        readings.push(decoded.trim_ascii().into());
    }
    Ok(readings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}old-password\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [
            &b"old-password"[..],
            b"old-password\n",
            b"old-password \r\n\r\n",
            b"\xef\xbb\xbfold-password\r\n",
            &utf16,
            b"b2xkLXBhc3N3b3JkCg==\n",
        ] {
            assert!(readings(file).unwrap().contains(&b"old-password".into()), "{file:?}");
        }
        assert_eq!(readings(b"\x80binary\xff!\n").unwrap(), [b"\x80binary\xff!"]);
        for (file, words) in [(&b""[..], "too short"), (b"hunter2\r\n", "too short"), (&[b'a'; LONGEST + 1], "16 KiB")]
        {
            assert!(readings(file).unwrap_err().to_string().contains(words));
        }
    }
}
